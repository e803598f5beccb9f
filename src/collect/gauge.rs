//! Asks NVML what each process takes, on a thread of its own, as an answer can take long.

mod nvml;

use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use gpuleak_format::{Device, DeviceInfo};
use nvml::{identify, open, used};

use super::intake::Intake;

const UNMATCHED: &str = "after an attach, it is known only if NVML lists the process on exactly one GPU";
/// Between readings, after a driver call and without one. Loading a kernel takes memory with no call.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as the last reading took.
const PAUSE_PER_READING: u32 = 4;

/// With their UUIDs, which `CUDA_VISIBLE_DEVICES` does not change.
pub type Cards = Vec<(Device, Option<String>)>;
type Readings = Vec<(Device, Result<u64, String>)>;
type Answer = (Readings, Vec<DeviceInfo>, Duration);

struct Question {
    pid: u32,
    driver_path: Option<String>,
    devices: Cards,
    answer: Sender<Answer>,
}

#[derive(Clone)]
pub struct Gauge(Sender<Question>);

/// One process's readings.
pub struct Meter {
    gauge: Gauge,
    answer: Option<Receiver<Answer>>,
    /// They hold if no driver call has come in by the next round, so that none was under way.
    unconfirmed: Readings,
    calls_when_asked: u64,
    asked: Instant,
    pause: Duration,
}

impl Gauge {
    pub fn start() -> Self {
        let (questions, queue) = crossbeam_channel::unbounded::<Question>();
        thread::spawn(move || {
            let mut nvml = None;
            for Question { pid, driver_path, devices, answer } in queue {
                let nvml = nvml.get_or_insert_with(|| open(driver_path.as_deref()));
                let began = Instant::now();
                let found = match (&nvml, &devices[..]) {
                    (Ok(nvml), &[(device, None)]) => Vec::from_iter(identify(nvml, pid, device)),
                    _ => Vec::new(),
                };
                let read = |(device, uuid): (Device, Option<String>)| {
                    let uuid = uuid.or_else(|| found.first()?.uuid.clone());
                    let read_on = |nvml| used(nvml, &uuid.ok_or(UNMATCHED)?, pid);
                    (device, nvml.as_ref().map_err(Clone::clone).and_then(read_on))
                };
                let readings = devices.into_iter().map(read).collect();
                let _ = answer.send((readings, found, began.elapsed()));
            }
        });
        Self(questions)
    }

    pub fn meter(&self) -> Meter {
        let gauge = self.clone();
        let asked = Instant::now();
        Meter {
            gauge,
            answer: None,
            unconfirmed: Vec::new(),
            calls_when_asked: 0,
            asked,
            pause: Duration::ZERO,
        }
    }
}

impl Meter {
    /// After each reading of the ring.
    pub fn tend(&mut self, pid: u32, intake: &mut Intake) {
        let changes = intake.driver_calls + intake.recorder.polls;
        for (device, reading) in std::mem::take(&mut self.unconfirmed) {
            match reading {
                Ok(bytes) if changes == self.calls_when_asked => intake.note_used(device, bytes),
                Ok(_) => {}
                Err(reason) => intake.recorder.note_unmeasured(reason),
            }
        }
        if let Some(answer) = &self.answer {
            let Ok((readings, found, took)) = answer.try_recv() else { return };
            for info in found {
                intake.recorder.note_device(info);
            }
            self.answer = None;
            self.unconfirmed = readings;
            self.pause = SHORTEST_PAUSE.max(took * PAUSE_PER_READING);
            return;
        }
        let has_changed = changes != self.calls_when_asked;
        if self.asked.elapsed() >= if has_changed { self.pause } else { self.pause.max(LONGEST_PAUSE) }
            && let Some((driver_path, devices)) = intake.recorder.devices_to_measure()
        {
            let (answer, receiver) = crossbeam_channel::bounded(1);
            let _ = self.gauge.0.send(Question { pid, driver_path, devices, answer });
            self.answer = Some(receiver);
            self.calls_when_asked = changes;
            self.asked = Instant::now();
        }
    }
}
