//! Asks NVML what each process takes, on a thread of its own, as an answer can take long.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use gpuleak_format::Device;
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;

use super::intake::Intake;

const NVML: &str = "libnvidia-ml.so.1";
/// Between readings, after a driver call and without one. Loading a kernel takes memory with no call.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least this many times as long as the last reading took.
const PAUSE_PER_READING: u32 = 4;

type Readings = Vec<(Device, Result<u64, String>)>;

struct Question {
    pid: u32,
    driver_path: String,
    /// With their UUIDs, which `CUDA_VISIBLE_DEVICES` does not change.
    devices: Vec<(Device, String)>,
    answer: Sender<(Readings, Duration)>,
}

#[derive(Clone)]
pub struct Gauge(Sender<Question>);

/// One process's readings.
pub struct Meter {
    gauge: Gauge,
    answer: Option<Receiver<(Readings, Duration)>>,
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
                let (nvml, began) = (nvml.get_or_insert_with(|| open(&driver_path)), Instant::now());
                let read = |(device, uuid): (Device, String)| {
                    (device, used(nvml.as_ref().map_err(Clone::clone), &uuid, pid))
                };
                let _ = answer.send((devices.into_iter().map(read).collect(), began.elapsed()));
            }
        });
        Self(questions)
    }

    pub fn meter(&self) -> Meter {
        let (gauge, asked) = (self.clone(), Instant::now());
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

/// The one beside the job's driver is of the same version.
fn open(driver_path: &str) -> Result<Nvml, String> {
    let beside = Path::new(driver_path).with_file_name(NVML);
    let path = if beside.exists() { beside.as_os_str() } else { NVML.as_ref() };
    let advice = "in a container, NVIDIA_DRIVER_CAPABILITIES must include utility";
    Nvml::builder()
        .lib_path(path)
        .init()
        .map_err(|error| format!("NVML could not be started ({error}); {advice}"))
}

fn used(nvml: Result<&Nvml, String>, uuid: &str, pid: u32) -> Result<u64, String> {
    let processes = nvml?.device_by_uuid(uuid).and_then(|device| device.running_compute_processes());
    let processes =
        processes.map_err(|error| format!("NVML does not list the device's processes ({error})"))?;
    match processes.into_iter().find(|process| process.pid == pid).map(|process| process.used_gpu_memory) {
        Some(UsedGpuMemory::Used(bytes @ 1..)) => Ok(bytes),
        _ => Err(
            "NVML does not know the process by its id; a container needs the host's pid namespace for that"
                .into(),
        ),
    }
}

impl Meter {
    /// After each reading of the ring.
    pub fn tend(&mut self, pid: u32, intake: &mut Intake) {
        for (device, reading) in std::mem::take(&mut self.unconfirmed) {
            match reading {
                Ok(bytes) if intake.driver_calls == self.calls_when_asked => intake.note_used(device, bytes),
                Ok(_) => {}
                Err(reason) => intake.recorder.note_unmeasured(reason),
            }
        }
        if let Some(answer) = &self.answer {
            let Ok((readings, took)) = answer.try_recv() else { return };
            (self.answer, self.unconfirmed) = (None, readings);
            self.pause = SHORTEST_PAUSE.max(took * PAUSE_PER_READING);
            return;
        }
        let has_changed = intake.driver_calls != self.calls_when_asked;
        if self.asked.elapsed() >= if has_changed { self.pause } else { self.pause.max(LONGEST_PAUSE) }
            && let Some((driver_path, devices)) = intake.recorder.devices_to_measure()
        {
            let (answer, receiver) = crossbeam_channel::bounded(1);
            let _ = self.gauge.0.send(Question { pid, driver_path, devices, answer });
            (self.answer, self.calls_when_asked, self.asked) =
                (Some(receiver), intake.driver_calls, Instant::now());
        }
    }
}
