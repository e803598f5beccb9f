//! Finds a process's figure in NVML, or the reason why it has none.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gpuleak_format::{Device, DeviceInfo};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;

const NVML: &str = "libnvidia-ml.so.1";
/// The kernel's fixed inode number for the first pid namespace.
const HOSTS_PID_NAMESPACE: u64 = 0xefff_fffc;

const NO_FIGURES: &str =
    "NVML has no figure for each process where Windows manages the GPU's memory, as in WSL2";
const IN_CONTAINER: &str =
    "NVML does not know the process by its id; a container needs the host's pid namespace for that";
const NOT_LISTED: &str = "NVML lists no memory for the process on this device";

/// A whole card, or a MIG instance of one.
type Card<'a> = nvml_wrapper::Device<'a>;

#[derive(Clone, Copy, PartialEq)]
enum Host {
    Plain,
    Container,
    Wsl,
}

/// The one beside the job's driver is of the same version. An attached job's files are never loaded.
pub fn open(driver_path: Option<&str>) -> Result<Nvml, String> {
    let beside = driver_path.map(|path| Path::new(path).with_file_name(NVML)).filter(|path| path.exists());
    let path = beside.as_ref().map_or(NVML.as_ref(), |path| path.as_os_str());
    let advice = "in a container, NVIDIA_DRIVER_CAPABILITIES must include utility";
    Nvml::builder()
        .lib_path(path)
        .init()
        .map_err(|error| format!("NVML could not be started ({error}); {advice}"))
}

/// A process that uses one device uses the one that NVML lists it on.
pub fn identify(nvml: &Nvml, pid: u32, device: Device) -> Option<DeviceInfo> {
    let cards = (0..nvml.device_count().ok()?).filter_map(|index| nvml.device_by_index(index).ok());
    let mut used = cards
        .flat_map(instances_or_whole)
        .filter(|card| processes(card).is_ok_and(|all| all.iter().any(|process| process.pid == pid)));
    let card = used.next().filter(|_| used.next().is_none())?;
    Some(DeviceInfo {
        device,
        name: card.name().ok()?,
        total_bytes: card.memory_info().ok()?.total,
        uuid: Some(card.uuid().ok()?),
    })
}

fn instances_or_whole(card: Card) -> Vec<Card> {
    let places = 0..card.mig_device_count().unwrap_or(0);
    let instances: Vec<_> = places.filter_map(|place| card.mig_device_by_index(place).ok()).collect();
    if instances.is_empty() { vec![card] } else { instances }
}

pub fn used(nvml: &Nvml, uuid: &str, pid: u32) -> Result<u64, String> {
    // The driver gives a UUID's bytes, and does not say whether they are a card's or a MIG instance's.
    let card = nvml
        .device_by_uuid(uuid)
        .or_else(|error| nvml.device_by_uuid(uuid.replacen("GPU-", "MIG-", 1)).map_err(|_| error))
        .map_err(|error| format!("NVML does not find the device by its UUID ({error})"))?;
    figure_of(pid, processes(&card), Host::find)
}

/// The clients of MPS have a list of their own, which cards before Volta lack.
fn processes(card: &Card) -> Result<Vec<ProcessInfo>, NvmlError> {
    let mut all = card.running_compute_processes()?;
    all.extend(card.mps_running_compute_processes().unwrap_or_default());
    Ok(all)
}

fn figure_of(
    pid: u32,
    listed: Result<Vec<ProcessInfo>, NvmlError>,
    host: impl Fn() -> Host,
) -> Result<u64, String> {
    let listed = listed.map_err(|error| match host() {
        Host::Wsl => NO_FIGURES.into(),
        _ => format!("NVML does not list the device's processes ({error})"),
    })?;
    for process in listed.iter().filter(|process| process.pid == pid) {
        if let UsedGpuMemory::Used(bytes @ 1..) = process.used_gpu_memory {
            return Ok(bytes);
        }
    }
    let has_no_figures = listed.iter().any(|process| process.used_gpu_memory == UsedGpuMemory::Unavailable);
    let reason = match host() {
        _ if has_no_figures => NO_FIGURES,
        Host::Wsl => NO_FIGURES,
        Host::Container => IN_CONTAINER,
        Host::Plain => NOT_LISTED,
    };
    Err(reason.into())
}

impl Host {
    fn find() -> Self {
        // WSL2 reaches the GPU through this device, in its containers too.
        if Path::new("/dev/dxg").exists() {
            Self::Wsl
        } else if fs::metadata("/proc/self/ns/pid")
            .is_ok_and(|namespace| namespace.ino() == HOSTS_PID_NAMESPACE)
        {
            Self::Plain
        } else {
            Self::Container
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(rows: &[(u32, Option<u64>)]) -> Result<Vec<ProcessInfo>, NvmlError> {
        let process = |&(pid, bytes): &(u32, Option<u64>)| ProcessInfo {
            pid,
            used_gpu_memory: bytes.map_or(UsedGpuMemory::Unavailable, UsedGpuMemory::Used),
            gpu_instance_id: None,
            compute_instance_id: None,
        };
        Ok(rows.iter().map(process).collect())
    }

    #[test]
    fn a_missing_figure_is_blamed_on_a_container_only_in_one() {
        let cases = [
            (listed(&[(7, Some(0)), (7, Some(5))]), Host::Container, Ok(5)),
            (listed(&[(8, Some(5))]), Host::Container, Err(IN_CONTAINER)),
            (listed(&[(7, Some(0))]), Host::Container, Err(IN_CONTAINER)),
            (listed(&[(8, Some(5))]), Host::Plain, Err(NOT_LISTED)),
            (listed(&[(8, None)]), Host::Container, Err(NO_FIGURES)),
            (listed(&[]), Host::Wsl, Err(NO_FIGURES)),
            (Err(NvmlError::NotSupported), Host::Wsl, Err(NO_FIGURES)),
        ];
        for (listed, host, expected) in cases {
            assert_eq!(figure_of(7, listed, || host), expected.map_err(String::from));
        }
    }
}
