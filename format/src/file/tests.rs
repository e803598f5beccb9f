use std::io::Cursor;

use proptest::prelude::*;

use super::*;
use crate::{Block, Change, Details, DeviceKeyframe, Event, Fact, Keyframe, Note, Stretch, Totals};

fn any_event() -> impl Strategy<Value = Event> {
    any::<(u8, u64, u8, u64, u64, u32)>().prop_map(|(kind, time_us, device, address, size, stack)| {
        let change = match kind % 8 {
            0 => Change::Alloc { address, size, stack, details: Details::default() },
            6 => {
                let details = Details { requested: time_us, context: stack / 3, shape: stack / 5 };
                Change::Alloc { address, size, stack, details }
            }
            7 => Change::Relabel { address, context: stack },
            1 => Change::Free { address },
            2 => Change::Reserved { bytes: size },
            3 => Change::Live { bytes: size },
            4 => Change::DriverAlloc { address, size, stack, memory: crate::Memory::ALL[stack as usize % 9] },
            _ => Change::DriverFree { address, with_context: size % 2 == 0 },
        };
        Event { time_us, device, change }
    })
}

fn keyframe_at(position: u64) -> Keyframe {
    let block = |address, born| Block {
        address,
        size: 512,
        stack: 7,
        memory: crate::Memory::Device,
        born,
        born_us: born * 3,
        details: if born == 9 {
            Details { requested: 4, context: 2, shape: 300 }
        } else {
            Details::default()
        },
    };
    let totals = Totals {
        live: 1,
        reserved: 2,
        peak_live: 3,
        peak_position: 4,
        allocations: 5,
        frees: 6,
        driver_calls: 7,
    };
    let device = DeviceKeyframe {
        device: 1,
        totals,
        blocks: vec![block(1024, 9), block(512, 2)],
        driver: vec![block(0, 1)],
    };
    Keyframe { position, time_us: 40, devices: vec![device] }
}

/// A trace of `events` with a keyframe in the middle.
fn written(events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes).unwrap();
    writer.note(&Note::Fact(Fact::Rank(3))).unwrap();
    for (position, event) in events.iter().enumerate() {
        if position == events.len() / 2 {
            writer.keyframe(&keyframe_at(position as u64)).unwrap();
        }
        writer.event(event).unwrap();
    }
    writer.flush().unwrap();
    bytes
}

fn replayed(reader: &mut Reader<Cursor<Vec<u8>>>, from: u64, to: u64) -> Vec<Event> {
    let mut events = Vec::new();
    let mut keep = |stretch: Stretch| match stretch {
        Stretch::Events(some) => events.extend(some),
        Stretch::Leap(_) => panic!("the trace is whole"),
    };
    reader.replay(from, to, &mut keep).unwrap();
    events
}

proptest! {
    #[test]
    fn reading_can_start_at_a_keyframe(events in prop::collection::vec(any_event(), 4..60)) {
        let mut reader = Reader::open(Cursor::new(written(&events))).unwrap();
        let mut notes = Vec::new();
        reader.read_on(&mut |note| notes.push(note)).unwrap();
        let middle = events.len() / 2;
        let end = events.len();
        prop_assert_eq!(notes, [Note::Fact(Fact::Rank(3))]);
        prop_assert!(reader.damage().is_none());
        prop_assert_eq!(&replayed(&mut reader, 0, end as u64), &events);
        prop_assert_eq!(reader.keyframe_before(middle as u64 - 1).unwrap(), Keyframe::default());
        prop_assert_eq!(reader.keyframe_before(end as u64).unwrap(), keyframe_at(middle as u64));
        prop_assert_eq!(replayed(&mut reader, middle as u64, end as u64 - 1), &events[middle..end - 1]);
    }

    #[test]
    fn a_changed_byte_is_noticed_and_what_precedes_it_is_kept(
        events in prop::collection::vec(any_event(), 4..60), at: prop::sample::Index, flip in 1..=255u8,
    ) {
        let mut bytes = written(&events);
        let at = 12 + at.index(bytes.len() - 12);
        bytes[at] ^= flip;
        let mut reader = Reader::open(Cursor::new(bytes)).unwrap();
        reader.read_on(&mut drop).unwrap();
        let noticed = matches!(reader.damage(), Some(Error::Damaged { offset, .. }) if *offset <= at as u64);
        prop_assert!(noticed);
        let end = reader.end();
        prop_assert_eq!(replayed(&mut reader, 0, end), &events[..end as usize]);
    }
}

#[test]
fn other_files_and_newer_versions_are_refused() {
    let open = |bytes: &[u8]| Reader::open(Cursor::new(bytes.to_vec())).err();
    assert!(matches!(open(b""), Some(Error::NotATrace)));
    assert!(matches!(open(b"import torch, lightning"), Some(Error::NotATrace)));
    assert!(matches!(open(b"\x89gpuleak\x63\0\0\0"), Some(Error::Newer(99))));
}
