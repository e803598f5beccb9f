//! Every number that a verdict depends on, each with its reason. `docs/findings.md` gives the rules.

const MIB: u64 = 1 << 20;

/// A share of some whole: a numerator and a denominator.
#[derive(Clone, Copy)]
pub struct Share(u64, u64);

impl Share {
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0) / u128::from(self.1)).try_into().unwrap_or(u64::MAX)
    }

    pub fn is_reached(self, part: u64, whole: u64) -> bool {
        u128::from(part) * u128::from(self.1) >= u128::from(whole) * u128::from(self.0)
    }
}

pub const MOST: Share = Share(1, 2);
/// A site with this much leaves a table of sites nothing to tell apart. A level or a run is as good as complete.
pub const NEARLY_ALL: Share = Share(4, 5);
/// Of that site, a smaller part is not worth a row.
pub const WORTH_A_ROW: Share = Share(1, 100);

// Sizes.

/// Less than this is never worth a change, unless it keeps growing.
pub const NOTABLE_BYTES: u64 = MIB;
/// From this share of the steady peak, memory is large: it has to end as a finding or a dismissal.
pub const LARGE: Share = Share(1, 20);
/// This much is large on any card.
pub const ALWAYS_LARGE_BYTES: u64 = 256 * MIB;
/// What ordinary code leaves behind, such as a loop's last batch, is waste only from this share of the peak.
pub const DOMINANT: Share = Share(1, 4);
/// A holder, a site or a graph is named if it has this share of a finding.
pub const SIGNIFICANT: Share = Share(1, 10);
/// Two runs differ notably from this share of the good one's level.
pub const NOTABLE_DIFFERENCE: Share = Share(1, 50);
/// A rank stands out if it has this much more than the median one.
pub const OUTLYING: Share = Share(1, 5);
/// The allocator's smallest block, which is what a scalar takes.
pub const SCALAR_BYTES: u64 = 512;
/// Below this in all, kept scalars are `info`.
pub const HARMLESS_SCALARS_BYTES: u64 = MIB / 4;
/// A tensor that shows less than this of its block is a view.
pub const VIEW: Share = Share(1, 4);
/// The steady peak is the highest level outside this share of the run, as warm-up and autotuning pass.
pub const PASSING: Share = Share(1, 4);

// Loops.

/// The first iteration is warm-up, and two more show a direction.
pub const FEWEST_ITERATIONS: u64 = 3;
/// Two optimizer steps enclose a whole iteration.
pub const FEWEST_STEPS: usize = 2;
/// A job that fails must have got this far, or little follows from its having been level.
pub const FEWEST_ITERATIONS_BEFORE_A_CRASH: u64 = 8;
/// A loop inside another is the job's real iteration if it makes this share of the other's allocations.
pub const INNER_LOOP: Share = Share(3, 5);
/// A loop with this share of the job's allocations is one of its main phases.
pub const MAIN_LOOP: Share = Share(1, 5);
/// A loop only builds something if this share of its blocks outlives it.
pub const BUILDING: Share = Share(2, 3);
/// A library's call that copies or converts, such as `deepcopy`, has temporaries too.
pub const BUILDING_IN_LIBRARY: Share = Share(1, 3);
/// One run of a wrapped statement comes to one of its lines at most this often. More is a loop within it.
pub const MOST_VISITS_TO_A_LINE: u64 = 4;
/// Threads that share a loop can merge up to this many of its iterations into one.
pub const MOST_MERGED_ITERATIONS: u64 = 4;
/// Fewer calls of a function are too few to show its growth, so the loops inside it count.
pub const FEWEST_REQUESTS: u64 = 8;
/// Calls in flight and the workspaces of threads put two lines' counts this far apart, as a share of the calls.
pub const MISCOUNTED: Share = Share(1, 20);

// Growth.

/// Warm-up gives up to two new highs: the first step's state, and the second step's gradients.
pub const FEWEST_RISES: u64 = 3;
/// Late setup looks the same as a few rises that are small, or that share no site or holder.
pub const FEWEST_WEAK_RISES: u64 = 8;
/// A few rises are no rhythm if one pause between them is more than this many times another.
pub const UNEVEN_PAUSES: u64 = 4;
/// Sizes that vary at random rise three times in a row too often.
pub const FEWEST_ENLARGEMENTS: u64 = 4;
/// Growth has levelled off after a pause this many times its longest so far.
pub const PAUSES_TO_LEVEL_OFF: u64 = 2;
/// What is cut short by the job's end is growth if it has this many times the highest earlier filling.
pub const BEYOND_EARLIER_FILLING: u64 = 2;
/// A buffer that goes with a short call is waste if it has this many times the peak of the work before it.
pub const BEYOND_EARLIER_PEAK: u64 = 2;
/// A list that is copied whole is, between copies, about half of what it is during one.
pub const BETWEEN_COPIES: Share = Share(2, 5);
/// Two things grow at one pace if their numbers of rises are this close.
pub const SAME_PACE: Share = Share(4, 5);

// Workspaces, the reserve and failures.

/// The main thread, autograd's and a side stream or two each have one.
pub const MOST_USUAL_WORKSPACES: usize = 4;
/// Jobs that overlap copies or capture graphs use a few streams. This many come from making one in a loop.
pub const FEWEST_WASTED_STREAMS: usize = 8;
/// A reserve is worth a word from this many times the live peak, which varying sizes alone give.
pub const NOTABLE_RESERVE: u64 = 2;
/// It is waste from this many times the live peak and this much slack. Small jobs round up to whole segments more.
pub const WASTED_RESERVES: [(u64, u64); 2] = [(3, 1024 * MIB), (5, 256 * MIB)];
/// A reserve fills the card from this share of it.
pub const FULL_CARD: Share = Share(9, 10);
/// A prefetcher keeps a batch or two waiting for another stream by design.
pub const FEWEST_DEFERRED_BLOCKS: usize = 8;
/// Every job has some slack, and it would not carry a job that needs much more than the failed request.
pub const FRAGMENTED: Share = Share(1, 5);
/// One operator has fewer temporaries than this.
pub const FEWEST_CACHED_CASTS: usize = 8;
/// A forward's graph and a backward's may each have a pool, by design.
pub const FEWEST_WASTED_POOLS: usize = 3;
/// A load's peak is waste from this share of the job's.
pub const LOAD_PEAK: Share = Share(1, 5);

// The driver and devices.

/// A loop that does nothing but take driver memory, and no more often than this, is setting up.
pub const MOST_SETUP_ITERATIONS: u64 = 4;
/// With this long after its last allocation, and this many times its own length, a loop was setting up.
pub const QUIET_US: u64 = 2_000_000;
pub const QUIET_LENGTHS: u64 = 3;
/// PyTorch rounds pinned blocks up to powers of two, so rising sizes alone make fewer rises than this.
pub const FEWEST_PINNED_RISES: u64 = 16;
/// A model that is split over devices works on each of them all the time, and a stray makes less than this.
pub const STRAY: Share = Share(1, 10);

// Replays.

/// A longer run is replayed at its start, its peak and its end. This many take about 400 MiB.
pub const MOST_REPLAYED_EVENTS: u64 = 8_000_000;
/// The same where only the effect of findings on the peak is wanted, which every report pays for.
pub const MOST_EVENTS_FOR_FINDINGS: u64 = 300_000;
/// Each change to the job copies and replays the requests, so it gets an excerpt, in which the cache can settle.
pub const ITERATIONS_IN_EXCERPT: usize = 100;
/// This many take no time, and the larger number is still a few iterations of a large model.
pub const FEWEST_EDITED_REQUESTS: usize = 15_000;
pub const MOST_EDITED_REQUESTS: usize = 150_000;
/// The search for the smallest card tries every size for this many events, a fraction of a second.
pub const MOST_SEARCH_STEPS: u64 = 3_000_000;
/// After that, each try costs as much as the whole replay, so the search stops this near.
pub const LONG_SEARCH_PRECISION: Share = Share(1, 200);
/// Cards are given in whole MiB.
pub const CARD_STEP_BYTES: u64 = MIB;
/// A change that saves less of the peak is not offered.
pub const WORTH_A_CHANGE: Share = Share(1, 50);
/// An edited run has other gaps than the real one will, so it has to leave this much of the card free.
pub const HEADROOM: Share = Share(1, 50);
/// The same where the rest of the iteration is estimated too.
pub const HEADROOM_OF_FIRST_STEP: Share = Share(1, 20);
/// A batch that could be larger than this many times its size is not what takes the memory.
pub const MOST_TIMES_THE_BATCH: u64 = 4096;
/// With more, the logits are no longer the peak, and the loss only gets slower.
pub const LOSS_CHUNKS: u64 = 8;
/// A tensor that needs more chunks than this is not what is wrong.
pub const MOST_CHUNKS: u64 = 1024;
/// Without a graph, a layer's input, an inner result and its output are live together.
pub const RESULTS_WITHOUT_GRAPH: usize = 3;
