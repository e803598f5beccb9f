//! Runs the allocator's model on the scripts that `tests/jobs/random_requests.py` gave the real one.
//!
//! It reads them as JSON, and prints for each the reserve after every action, and whether the action succeeded.

use std::collections::HashMap;

use gpuleak_analysis::allocator::{Allocator, AllocatorSettings, Card, Placement, Release};
use serde::Deserialize;

#[derive(Deserialize)]
struct Script {
    version: String,
    settings: String,
    total_bytes: u64,
    unavailable_bytes: u64,
    /// Whether each is a private pool's.
    caches: Vec<bool>,
    actions: Vec<Action>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Allocate { name: u32, bytes: u64, cache: usize },
    Free(u32),
    EmptyCache,
    SetFraction(f64),
}

fn run(script: Script) -> Vec<(u64, bool)> {
    let release = Release::parse(&script.version).expect("a version");
    let settings = AllocatorSettings::parse(&script.settings, release).expect("settings that PyTorch took");
    let card = Card { total_bytes: script.total_bytes, unavailable_bytes: script.unavailable_bytes };
    // gpusim gives out the lowest free addresses.
    let placement = if release.prefers_older_segments() { Placement::ByAge } else { Placement::Rising(0) };
    let mut allocator = Allocator::new(release, settings, card, placement);
    let caches = Vec::from_iter(script.caches.iter().map(|&is_private| allocator.add_cache(is_private)));
    let mut live = HashMap::new();
    let mut results = Vec::new();
    for action in script.actions {
        let mut has_succeeded = true;
        match action {
            Action::Allocate { name, bytes, cache } => {
                let piece = allocator.allocate(bytes, caches[cache], None);
                has_succeeded = piece.is_some();
                live.extend(piece.map(|piece| (name, piece)));
            }
            Action::Free(name) => {
                if let Some(piece) = live.remove(&name) {
                    allocator.free(piece);
                }
            }
            Action::EmptyCache => allocator.empty_cache(),
            Action::SetFraction(fraction) => allocator.set_fraction(fraction),
        }
        results.push((allocator.reserved(), has_succeeded));
    }
    results
}

fn main() -> serde_json::Result<()> {
    let scripts: Vec<Script> = serde_json::from_reader(std::io::stdin().lock())?;
    serde_json::to_writer(std::io::stdout().lock(), &Vec::from_iter(scripts.into_iter().map(run)))
}
