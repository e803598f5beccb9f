//! Screens over the sample traces. `INSTA_UPDATE=always cargo test` writes them anew.

use std::path::Path;

use gpuleak_tui::{App, Buffer, Control, KeyCode};

use super::assessment::WatchedRun;
use super::output::Output;
use super::watcher::Watcher;

fn screen(sample: &str, keys: &str, (width, height): (u16, u16)) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("sample-traces/{sample}.gpuleak"));
    let watched = WatchedRun { path, has_ended: None, ignore: Default::default() };
    let mut watcher = Watcher::new(watched.clone(), Output::new("".into()), None);
    let mut app = App::new(Control::None);
    watcher.adopt(watched.assessment(Vec::new()));
    let mut buffer = Buffer::default();
    for key in keys.chars().map(Some).chain([None]) {
        let answers: Vec<_> =
            app.take_requests().into_iter().filter_map(|request| watcher.answer(request)).collect();
        for update in answers.into_iter().chain(watcher.updates()) {
            app.update(update);
        }
        buffer = Buffer::empty(((0, 0).into(), (width, height).into()).into());
        app.draw(&mut buffer);
        if let Some(key) = key {
            _ = app.press(if key == '\n' { KeyCode::Enter } else { KeyCode::Char(key) });
        }
    }
    let lines = buffer
        .content
        .chunks(width.into())
        .map(|cells| String::from_iter(cells.iter().map(|cell| cell.symbol())).trim_end().to_owned());
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn screens_are_as_they_were() {
    for (name, sample, keys) in [
        ("overview", "fabric-loop-keep", ""),
        ("finding", "fabric-loop-keep", "\n"),
        ("sites", "fabric-loop", "p2"),
        ("search", "fabric-loop", "p2/load\n"),
        ("comparison", "fabric-loop-keep", ":fabric:1\nc:fabric:3\n2"),
        ("flamegraph", "fabric-loop", "p3jj"),
        ("failure", "resume-oom", ""),
        ("segments", "resume-oom", "4"),
        ("roles", "fabric-loop", "p7"),
        ("layers", "resume-oom", "7jj\n"),
        ("iteration", "resume-fresh", "pz"),
        ("by-time", "resume-fresh", "x"),
        ("processes", "resume-fresh", "5"),
        ("help", "fabric-loop-fixed", "?"),
    ] {
        insta::assert_snapshot!(name, screen(sample, keys, (80, 24)));
    }
}

#[test]
fn every_page_is_drawn_at_any_size() {
    for size in [(1, 1), (39, 11), (40, 12), (41, 13), (77, 15), (300, 90)] {
        assert!(!screen("resume-oom", "\n\n2G\n3Gfjlh\n4G5G6G?G?y[[{c]1sssss", size).is_empty());
        assert!(!screen("resume-fresh", "pz[]xzx7\nG\n", size).is_empty());
    }
}
