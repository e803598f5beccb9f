//! Damage that no checksum catches: chunks of real traces are changed and sealed again, and every view is drawn.
//! The seed is fixed. `PROPTEST_CASES` makes the run longer.

use std::fs;
use std::path::Path;

use gpuleak_report::export::{perfetto, torch_snapshot};
use gpuleak_report::model::Report;
use gpuleak_report::what_if::WhatIfReport;
use gpuleak_report::{html, markdown, terminal};
use gpuleak_trace::{NoProgress, TraceSet};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const SAMPLES: [&str; 4] = [
    "sample-traces/fabric-loop-keep.gpuleak",
    "sample-traces/resume-oom.gpuleak",
    "tests/formats/version-1.gpuleak",
    "tests/formats/version-2.gpuleak",
];
const NUMBERS: [&str; 6] = ["0", "1", "255", "4294967295", "9223372036854775807", "18446744073709551615"];

/// Each one's kind, position and count of events, and its content.
fn chunks_of(mut bytes: &[u8]) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut chunks = Vec::new();
    while let Some((header, rest)) = bytes.split_at_checked(28) {
        let (stored, rest) = rest.split_at(u32::from_le_bytes(header[16..20].try_into().unwrap()) as usize);
        chunks.push((header[..16].to_vec(), zstd::decode_all(stored).unwrap()));
        bytes = rest;
    }
    chunks
}

fn sealed((header, content): &(Vec<u8>, Vec<u8>)) -> Vec<u8> {
    let stored = zstd::bulk::compress(content, 1).unwrap();
    let header =
        [header, &(stored.len() as u32).to_le_bytes()[..], &(content.len() as u32).to_le_bytes()].concat();
    let checksum = crc32fast::hash(&[&header[..], &stored].concat());
    [&header[..], &checksum.to_le_bytes(), &stored].concat()
}

/// JSON stays JSON, with another number in it.
fn change(content: &mut Vec<u8>, at: Index, byte: u8) {
    let at = at.index(content.len());
    if content[0] != b'{' {
        content[at] = byte;
    } else if let Some(start) = (at.max(1)..content.len())
        .find(|&at| content[at].is_ascii_digit() && b":[,".contains(&content[at - 1]))
    {
        let length = content[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        content.splice(start..start + length, NUMBERS[usize::from(byte) % NUMBERS.len()].bytes());
    }
}

fn draw_all(path: &Path) -> anyhow::Result<()> {
    let set = TraceSet::survey::<NoProgress>(&[path.into()])?;
    let traces = &set.traces;
    let report = Report::of(&set, &Default::default(), &Default::default())?;
    let _ = (
        terminal::render(&report),
        markdown::render(&report),
        report.json()?,
        html::render(&report, traces)?,
    );
    let findings = traces[0].case()?.accounts(&gpuleak_analysis::Scope::Job).findings;
    let what_if = traces[0].what_if(0, &findings, 1, 1000)?;
    let answers = WhatIfReport::of(&what_if, &traces[0].process, Default::default());
    let _ = (answers.text(), answers.markdown(), answers.json()?);
    let end = traces[0].last.position();
    torch_snapshot::render(&traces[0], end / 2, end).and(perfetto::render(&traces[0], end / 2, end)).map(drop)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn a_trace_that_makes_no_sense_gives_a_report_or_an_error(sample in 0..SAMPLES.len(), changes in prop::collection::vec(any::<(Index, Index, u8)>(), 1..12)) {
        let sound = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(SAMPLES[sample])).unwrap();
        let mut chunks = chunks_of(&sound[12..]);
        for (chunk, at, byte) in changes {
            let index = chunk.index(chunks.len());
            let (header, content) = &mut chunks[index];
            change(if byte < 4 { header } else { content }, at, byte);
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, [sound[..12].to_vec(), chunks.iter().flat_map(sealed).collect()].concat()).unwrap();
        if let Err(error) = draw_all(file.path()) {
            prop_assert!(["damaged", "thinned", "no mark"].iter().any(|cause| format!("{error:#}").contains(cause)), "{error:#}");
        }
    }
}
