//! A moment of a trace, as the user names it.

use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use gpuleak_format::{Device, Layer, Mark, MarkKind, Position};

use crate::trace::Trace;

#[derive(Clone, Debug, PartialEq)]
pub enum Moment {
    /// Without an index, the last of its kind.
    Mark(MarkKind, Option<u64>),
    /// The last `user` mark of this name.
    Named(String),
    Peak,
    End,
}

/// A moment that has been found in a trace.
#[derive(Clone)]
pub struct NamedPosition {
    pub name: String,
    pub position: Position,
}

impl FromStr for Moment {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, index) =
            text.split_once(':').map_or((text, None), |(name, index)| (name, Some(index.trim())));
        let name = name.trim().to_lowercase();
        let name = name.as_str();
        match (name, MarkKind::ALL.into_iter().find(|kind| kind.name() == name), index) {
            ("peak", _, None) => Ok(Self::Peak),
            ("end", _, None) => Ok(Self::End),
            (_, Some(kind), None) => Ok(Self::Mark(kind, None)),
            (_, Some(kind), Some(index)) => match index.parse() {
                Ok(index @ 1..) => Ok(Self::Mark(kind, Some(index))),
                Err(_) if kind == MarkKind::User && !index.is_empty() => Ok(Self::Named(index.into())),
                _ => bail!("a mark's index is a number from 1, as in {name}:1"),
            },
            _ => {
                let kinds = MarkKind::ALL.map(MarkKind::name).join(", ");
                bail!("expected peak, end, KIND or KIND:INDEX, where KIND is one of {kinds}")
            }
        }
    }
}

impl Moment {
    /// The exit, or for a process that was cut short, the end of its trace.
    pub fn last_of(trace: &Trace) -> Self {
        if trace.marks_of(MarkKind::Exit).next().is_some() {
            Self::Mark(MarkKind::Exit, None)
        } else {
            Self::End
        }
    }

    /// Counting the driver allocations outside PyTorch too.
    pub fn peak_with_others(trace: &Trace, device: Device) -> Result<NamedPosition> {
        if !trace.process.sees(Layer::Driver) {
            return Self::Peak.find(trace, device);
        }
        Ok(NamedPosition { name: "peak".into(), position: trace.case()?.survey.peak_with_others(device) })
    }

    /// For `--since`.
    pub fn find_before(&self, at: &NamedPosition, trace: &Trace, device: Device) -> Result<NamedPosition> {
        let since = self.find(trace, device)?;
        ensure!(since.position <= at.position, "--since {} comes after --at {}", since.name, at.name);
        Ok(since)
    }

    pub fn find(&self, trace: &Trace, device: Device) -> Result<NamedPosition> {
        let place = self.locate(trace, device)?;
        if !trace.is_whole_at(place.position) {
            let whole = || trace.marks.iter().filter(|mark| trace.is_whole_at(mark.position));
            let nearest = [
                whole().rfind(|mark| mark.position < place.position),
                whole().find(|mark| mark.position > place.position),
            ];
            let nearest: String = nearest.into_iter().flatten().map(|mark| format!("; try {mark}")).collect();
            bail!(
                "what was live at {} was thinned out, to keep the trace under --max-size{nearest}",
                place.name
            );
        }
        Ok(place)
    }

    fn locate(&self, trace: &Trace, device: Device) -> Result<NamedPosition> {
        let place = |name: &str, position| Ok(NamedPosition { name: name.into(), position });
        match self {
            Self::Peak => place("peak", trace.last.totals(device).peak_position),
            Self::End => place("end", trace.last.position()),
            Self::Named(name) => match trace.marks.iter().rfind(|mark| is_named(mark, name)) {
                Some(mark) => place(&mark.to_string(), mark.position),
                None => {
                    bail!("the trace has no mark named {name}; it has {}", available(&trace.all_marks()?))
                }
            },
            &Self::Mark(kind, index) => {
                let marks =
                    if kind == MarkKind::Loop { &trace.case()?.survey.loop_marks } else { &trace.marks };
                let is_wanted =
                    |mark: &&Mark| mark.kind == kind && index.is_none_or(|index| index == mark.index);
                let Some(mark) = marks.iter().rfind(is_wanted) else {
                    let index = index.map_or(String::new(), |index| format!(":{index}"));
                    let all = trace.all_marks()?;
                    bail!("the trace has no mark {}{index}; it has {}", kind.name(), available(&all))
                };
                place(&mark.to_string(), mark.position)
            }
        }
    }
}

fn is_named(mark: &Mark, name: &str) -> bool {
    mark.name.as_ref().is_some_and(|own| own.trim() == name)
}

fn available(all: &[&Mark]) -> String {
    let mut list = String::new();
    let mut has_gap = false;
    for kind in MarkKind::ALL {
        let marks = Vec::from_iter(all.iter().filter(|mark| mark.kind == kind));
        if let [first, .., last] = marks[..]
            && kind == MarkKind::Loop
            && last.index > marks.len() as u64
        {
            list += &format!("{first} to {last} (with gaps among the later ones), ");
            continue;
        }
        has_gap |= marks.last().is_some_and(|last| last.index > marks.len() as u64);
        for run in marks.chunk_by(|mark, next| next.index.checked_sub(mark.index) == Some(1)) {
            list += &match run {
                [first, .., last] => format!("{first} to {last}, "),
                _ => format!("{}, ", run[0]),
            };
        }
    }
    let why =
        if has_gap { " (only the first marks from before the process used the GPU are kept)" } else { "" };
    format!("{list}peak and end{why}")
}
