//! Reads a chunk of notes. A fact, or a kind of note, that this version does not know is skipped.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};

use super::migration;
use crate::Note;

pub fn decode(content: &[u8]) -> Option<Vec<Note>> {
    let notes = parse_all(content).or_else(|| decode_one_by_one(content))?;
    Some(notes.into_iter().map(migration::upgrade_note).collect())
}

fn parse_all<T: DeserializeOwned>(content: &[u8]) -> Option<Vec<T>> {
    Deserializer::from_slice(content).into_iter().collect::<Result<_, _>>().ok()
}

/// These are numbered by their order, so none of them can be skipped.
const NUMBERED: [&str; 5] = ["frame", "stack", "mark", "context", "shape"];

fn decode_one_by_one(content: &[u8]) -> Option<Vec<Note>> {
    let mut notes = Vec::new();
    for mut value in parse_all::<Value>(content)? {
        migration::upgrade_obstacle(&mut value);
        match Note::deserialize(&value) {
            Ok(note) => notes.push(note),
            Err(_) if value.is_object() && NUMBERED.iter().all(|kind| value.get(kind).is_none()) => {}
            Err(_) => return None,
        }
    }
    Some(notes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fact;

    #[test]
    fn an_unknown_fact_is_skipped() {
        let chunk =
            br#"{"fact":{"rank":3}} {"fact":"new"} {"fact":{"newer":{"a":1}}} {"new":1} {"stack":[0,0]}"#;
        assert_eq!(decode(chunk).unwrap(), [Note::Fact(Fact::Rank(3)), Note::Stack(0, 0)]);
    }

    #[test]
    fn a_bad_stack_or_broken_json_spoils_the_chunk() {
        assert_eq!(decode(br#"{"fact":"new"} {"stack":[0]}"#), None);
        assert_eq!(decode(br#"{"fact":{"rank":3"#), None);
    }
}
