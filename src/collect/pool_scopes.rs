//! Turns the beginnings and ends of captures and `MemPool`s into spans that do not overlap.

use gpuleak_format::{PoolSegment, PoolSpan, Position};

/// The one after them never ends, so pools are unknown from there on.
const MOST_SPANS: u32 = 10_000;

#[derive(Default)]
pub struct PoolScopes {
    open: usize,
    from: Position,
    spans: u32,
}

impl PoolScopes {
    /// A span without an end is stated at once, as the job may die in it.
    fn begin_span(&mut self, from: Position) -> PoolSpan {
        self.from = from;
        self.spans += 1;
        PoolSpan { from, to: Position::MAX, segments: None }
    }

    pub fn begin(&mut self, position: Position) -> Option<PoolSpan> {
        self.open += 1;
        (self.open == 1 && self.spans <= MOST_SPANS).then(|| self.begin_span(position))
    }

    /// Returns the span that ends, and the next one if other scopes are still open.
    pub fn end(&mut self, to: Position, segments: Option<Vec<PoolSegment>>) -> Vec<PoolSpan> {
        if self.open == 0 || self.spans > MOST_SPANS {
            return Vec::new();
        }
        self.open -= 1;
        let mut spans = vec![PoolSpan { from: self.from, to, segments }];
        if self.open > 0 {
            spans.push(self.begin_span(to));
        }
        spans
    }
}

#[cfg(test)]
mod tests {
    use gpuleak_analysis::Process;
    use gpuleak_format::{Block, Fact, GENERAL_POOL, Note};

    use super::*;

    #[test]
    fn a_pool_is_known_only_for_a_scope_that_has_ended() {
        let segment = PoolSegment { device: 0, address: 4096, size: 4096, pool: (0, 1) };
        let mut scopes = PoolScopes::default();
        let mut spans = scopes.end(5, None);
        spans.extend(scopes.begin(10));
        spans.extend(scopes.begin(12));
        spans.extend(scopes.end(20, Some(vec![segment])));
        spans.extend(scopes.end(30, Some(Vec::new())));
        spans.extend(scopes.begin(40));
        let mut process = Process::default();
        for fact in [Fact::PoolsWatched].into_iter().chain(spans.into_iter().map(Fact::PoolSpan)) {
            process.learn(Note::Fact(fact));
        }
        let pool = |born| process.catalog.pool_of(0, &Block { address: 4096, born, ..Block::default() });
        let general = Some(GENERAL_POOL);
        assert_eq!([9, 11, 25, 35, 41].map(pool), [general, Some((0, 1)), general, general, None]);
    }
}
