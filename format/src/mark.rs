//! The named points of a run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Details, Device, Position, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkKind {
    Fabric,
    Resume,
    Load,
    Step,
    Epoch,
    /// Found in the events when a trace is read, and never stored.
    Loop,
    User,
    Oom,
    Exit,
}

impl MarkKind {
    pub const ALL: [Self; 9] = [
        Self::Fabric,
        Self::Resume,
        Self::Load,
        Self::Step,
        Self::Epoch,
        Self::Loop,
        Self::User,
        Self::Oom,
        Self::Exit,
    ];

    /// A job can make these by the million.
    pub fn is_frequent(self) -> bool {
        matches!(self, Self::Step | Self::Loop)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Fabric => "fabric",
            Self::Resume => "resume",
            Self::Load => "load",
            Self::Step => "step",
            Self::Epoch => "epoch",
            Self::Loop => "loop",
            Self::User => "user",
            Self::Oom => "oom",
            Self::Exit => "exit",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub kind: MarkKind,
    /// From 1, within its kind.
    pub index: u64,
    pub position: Position,
    pub time_us: u64,
    pub stack: StackId,
    pub devices: FiguresByDevice,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<FailedRequest>,
    /// What the program called a `user` mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Mark {
    pub fn is_failure_on(&self, device: Device) -> bool {
        self.request.is_some_and(|request| request.device == device)
    }

    pub fn figures(&self, device: Device) -> Option<Figures> {
        self.devices.iter().find(|figures| figures.device == device)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.kind.name(), self.index)
    }
}

/// One device at one mark. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub device: Device,
    pub live_bytes: Option<u64>,
    /// Since the previous mark of the same kind.
    pub peak_live_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub driver_bytes: Option<u64>,
    #[serde(default)]
    pub pinned_bytes: Option<u64>,
}

/// A list of [`Figures`] in half the room, as a reader keeps the marks of millions of steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Figures>", into = "Vec<Figures>")]
pub struct FiguresByDevice(Box<[PackedFigures]>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct PackedFigures {
    device: Device,
    bytes: [u64; 5],
    is_known: [bool; 5],
}

impl FiguresByDevice {
    pub fn iter(&self) -> impl Iterator<Item = Figures> {
        self.0.iter().map(|packed| {
            let [live_bytes, peak_live_bytes, reserved_bytes, driver_bytes, pinned_bytes] =
                std::array::from_fn(|index| packed.is_known[index].then_some(packed.bytes[index]));
            let device = packed.device;
            Figures { device, live_bytes, peak_live_bytes, reserved_bytes, driver_bytes, pinned_bytes }
        })
    }
}

impl From<Vec<Figures>> for FiguresByDevice {
    fn from(list: Vec<Figures>) -> Self {
        let pack = |figures: &Figures| {
            let Figures { device, live_bytes, peak_live_bytes, reserved_bytes, driver_bytes, pinned_bytes } =
                *figures;
            let all = [live_bytes, peak_live_bytes, reserved_bytes, driver_bytes, pinned_bytes];
            let bytes = all.map(Option::unwrap_or_default);
            PackedFigures { device, bytes, is_known: all.map(|figure| figure.is_some()) }
        };
        Self(list.iter().map(pack).collect())
    }
}

impl From<FiguresByDevice> for Vec<Figures> {
    fn from(packed: FiguresByDevice) -> Self {
        packed.iter().collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedRequest {
    pub device: Device,
    pub bytes: u64,
    #[serde(default, skip_serializing_if = "Details::is_unknown")]
    pub details: Details,
}
