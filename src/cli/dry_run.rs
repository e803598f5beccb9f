//! The arguments of `gpuleak dry-run`.

use std::ops::RangeInclusive;

use clap::{Args, value_parser};
use gpuleak_gpusim::{CARDS, Card};

use super::{TraceArguments, quantities};

/// gpusim's own limits.
const MOST_DEVICES: i64 = 16;
const MOST_BYTES: u64 = 1 << 40;
const MOST_RANKS: i64 = 65_536;

#[derive(Args)]
pub struct DryRunArguments {
    #[arg(long, value_name = "NAME", value_parser = card, help = format!("The card: {} [default: {}]", card_keys(), Card::DEFAULT.key))]
    pub gpu: Option<&'static Card>,
    /// The card's memory, as in 24GiB. Without --gpu, none of it is set aside for CUDA's context
    #[arg(long, value_name = "SIZE", value_parser = memory, allow_hyphen_values = true)]
    pub memory: Option<u64>,
    /// How many cards the machine has [default: 1, or the number of --ranks, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_DEVICES), allow_hyphen_values = true)]
    pub devices: Option<u32>,
    /// Run only rank 0, as one of this many
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MOST_RANKS), allow_hyphen_values = true)]
    pub ranks: Option<u32>,
    /// End the job after this many iterations
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..), allow_hyphen_values = true)]
    pub steps: Option<u64>,
    /// Find the largest number that fits, in place of {} in the command, as in 1..256
    #[arg(long, value_name = "LOW..HIGH", value_parser = range, allow_hyphen_values = true, conflicts_with = "tui")]
    pub search: Option<RangeInclusive<u64>>,
    /// Let the job write to your files, although what it saves is garbage
    #[arg(long)]
    pub allow_writes: bool,
    #[command(flatten)]
    pub trace: TraceArguments,
}

fn card_keys() -> String {
    Vec::from_iter(CARDS.iter().map(|card| card.key)).join(", ")
}

fn card(text: &str) -> Result<&'static Card, String> {
    Card::named(text).ok_or_else(|| {
        format!("expected one of {}; for another card, name a similar one and give --memory", card_keys())
    })
}

fn memory(text: &str) -> Result<u64, &'static str> {
    let bytes = quantities::card_size(text).ok().filter(|&bytes| bytes <= MOST_BYTES);
    bytes.ok_or("expected a card's size with its unit, from 1MiB to 1TiB, such as 24GiB")
}

/// Both ends are in it, however they are joined.
fn range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let ends = ["..=", "...", "..", "…", "-", ":"].into_iter().find_map(|joint| text.split_once(joint));
    let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
    let range = ends.and_then(|(low, high)| Some(number(low)?..=number(high)?));
    range
        .filter(|range| !range.is_empty())
        .ok_or("expected two whole numbers, the smaller first, such as 1..256")
}
