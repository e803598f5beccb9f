//! What a stack's frames say of the memory that it allocates.

use gpuleak_format::{Frame, Origin};
use gpuleak_libraries::phases::makes_weights;
use gpuleak_libraries::{Activity, Part, Phase};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Purpose {
    pub phase: Option<Phase>,
    /// The outermost frame's that has one.
    inherited_part: Option<Part>,
    own_part: Option<Part>,
    pub makes_weights: bool,
}

impl Purpose {
    pub fn inside(self, frame: &Frame) -> Self {
        let Frame { file, function, .. } = frame;
        if frame.native.is_some() {
            return self;
        }
        let phase = Phase::of_native(function).or(Phase::inside(
            self.phase,
            file,
            function,
            frame.origin == Origin::User,
        ));
        let is_recomputed =
            phase == Some(Phase::Backward) && Activity::of(file, function) == Some(Activity::Forward);
        // A forward that is run again can gather weights, and a backward can be run from inside one.
        let outer_part = self.inherited_part.filter(|&part| part != Part::Recomputed);
        let is_still_recomputed = self.inherited_part == Some(Part::Recomputed)
            && Activity::of(file, function) != Some(Activity::Backward);
        let recomputed = (is_recomputed || is_still_recomputed).then_some(Part::Recomputed);
        Self {
            phase,
            inherited_part: outer_part.or(Part::below(file, function)).or(recomputed),
            own_part: Part::at(file, function),
            makes_weights: makes_weights(file, function) || self.makes_weights && phase == self.phase,
        }
    }

    #[inline]
    pub fn part(self) -> Option<Part> {
        self.inherited_part.or(self.own_part)
    }
}
