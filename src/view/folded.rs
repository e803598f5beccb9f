//! Folded stacks, the text that flamegraph tools read. No frame is left out.

use super::scene::Scene;
use super::text;

pub fn render(scene: &Scene) -> String {
    let line = |(stack, bytes)| {
        let frames = scene.process.stacks.outermost_first(stack);
        let labels: Vec<_> = frames.iter().map(|frame| text::frame_label(frame, &frame.file)).collect();
        format!("{} {bytes}\n", if labels.is_empty() { text::NO_STACK.into() } else { labels.join(";") })
    };
    let mut lines: Vec<_> = scene.usage.stacks().map(line).collect();
    lines.sort_unstable();
    format!("# {}\n{}", scene.heading(), lines.concat())
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use inferno::flamegraph::{Options, from_lines};

    use super::*;
    use crate::moment::Moment;
    use crate::trace::Trace;
    use crate::view::scene::Shown;
    use crate::view::text::grouped;

    #[test]
    fn inferno_reads_every_byte() {
        let trace =
            Trace::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("sample-traces/resume-oom.gpuleak"))
                .unwrap();
        let (text, mut svg) =
            (render(&Scene::in_trace(&trace, 0, Moment::Peak, None, Shown::Live).unwrap()), Vec::new());
        from_lines(&mut Options::default(), text.lines(), &mut svg).unwrap();
        let root = format!("all ({} samples, 100%)", grouped(trace.last.totals(0).peak_live));
        assert!(String::from_utf8(svg).unwrap().contains(&root));
    }
}
