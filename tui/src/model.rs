//! What the view is given and what it asks for. All text in it has had its control characters escaped.

use gpuleak_analysis::{Role, RoleBytes, Severity, Timeline};
pub use gpuleak_report::flame::Flame;
pub use gpuleak_report::inventory::{Segment, Site, summary_of};
pub use gpuleak_report::model::LayersRow;

pub enum Update {
    Run(Run),
    Picture(Box<Picture>),
    Output(Vec<String>),
    Message(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// One of [`Run::targets`].
    Show(usize),
    /// The next mark or the one before. A long step passes over `step` and `loop` marks.
    Step {
        forward: bool,
        long: bool,
    },
    /// A mark's name, `peak` or `end`.
    GoTo(String),
    /// The mark that is nearest to this place on the chart's axis.
    GoToPlace(u64),
    /// Draws the chart by time in place of by event, or the other way round.
    ToggleAxis,
    /// Shows only the present iteration in the chart, or the whole run again.
    ToggleZoom,
    /// Stays at the present moment, or follows the job again.
    TogglePause,
    /// Compares later moments with this one, or stops comparing.
    ToggleComparison,
    Fold(bool),
    Mark,
    SaveFlamegraph,
    SaveScreen(String),
    /// The columns and rows that the job's output has.
    Resize(u16, u16),
    Type(Vec<u8>),
}

#[derive(Default)]
pub struct Run {
    pub verdict: String,
    pub findings: Vec<Finding>,
    /// Each device of each process.
    pub targets: Vec<Target>,
    pub notices: Vec<String>,
    pub is_running: bool,
}

pub struct Target {
    pub process: String,
    pub device: String,
    pub status: String,
    pub live_bytes: Option<u64>,
    pub peak_bytes: Option<u64>,
}

#[derive(Clone)]
pub struct Finding {
    pub severity: Severity,
    pub headline: String,
    pub target: usize,
    pub site: Site,
    pub why: String,
    pub advice: String,
}

/// Blocks of one role that one operation or module made.
pub struct Group {
    pub bytes: u64,
    pub role: Role,
    pub text: String,
}

/// One device of one process, at one moment.
pub struct Picture {
    pub target: usize,
    pub title: String,
    pub at: String,
    pub time_us: u64,
    /// On the chart's axis.
    pub place: u64,
    pub is_following: bool,
    /// With its place.
    pub compared_with: Option<(String, u64)>,
    pub live_bytes: Option<u64>,
    pub reserved_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub capacity_bytes: Option<u64>,
    pub timeline: Timeline,
    /// The iteration, if the chart shows only one.
    pub zoomed_to: Option<String>,
    pub roles: RoleBytes,
    pub are_roles_inferred: bool,
    pub largest: Vec<Group>,
    pub modules: Vec<LayersRow>,
    pub sites: Vec<Site>,
    pub flame: Flame,
    pub segments: Vec<Segment>,
    /// How the segments are known, if not exactly.
    pub segments_note: Option<String>,
}
