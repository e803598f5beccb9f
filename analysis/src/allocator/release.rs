//! How the allocators of PyTorch's releases differ. `tests/test_allocator_model.py` checks each difference.

use std::fmt;

/// Its major and minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    pub const ASSUMED: Self = Self(2, 11);
    /// For a snapshot, which does not say what wrote it. They differ in which of two equal blocks they take.
    pub(crate) const ASSUMED_IN_TURN: [Self; 2] = [Self::ASSUMED, Self::FIRST_TO_PREFER_OLDER_SEGMENTS];
    pub(super) const FIRST_WITH_EXPANDABLE_SEGMENTS: Self = Self(2, 1);
    const FIRST_TO_PREFER_OLDER_SEGMENTS: Self = Self(2, 13);

    /// From a text such as `2.11.0+cu130`.
    pub fn parse(version: &str) -> Option<Self> {
        let mut numbers = version.split(|character: char| !character.is_ascii_digit());
        Some(Self(numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    pub fn has_expandable_segments(self) -> bool {
        self >= Self::FIRST_WITH_EXPANDABLE_SEGMENTS
    }

    /// Of two free blocks of one size. Earlier releases take that with the lower address.
    pub fn prefers_older_segments(self) -> bool {
        self >= Self::FIRST_TO_PREFER_OLDER_SEGMENTS
    }

    /// Whether a memory fraction of 1 turns the garbage collector on.
    pub(super) fn counts_whole_card_as_fraction(self) -> bool {
        self < Self(2, 10)
    }

    /// Whether `roundup_power2_divisions:1` leaves a size as it is. Later it is rounded as with no divisions.
    pub(super) fn keeps_size_with_one_division(self) -> bool {
        self < Self(2, 3)
    }

    /// Whether `>` in a list of divisions also replaces the entry before it.
    pub(super) fn replaces_last_division(self) -> bool {
        self < Self(2, 9)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.0, self.1)
    }
}
