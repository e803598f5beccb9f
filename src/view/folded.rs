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
