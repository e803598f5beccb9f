//! What `/proc` says about processes.

use std::fs;

/// The fields of `/proc/PID/stat` from the state on.
pub fn stat_fields(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    Some(String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').map(Into::into).collect())
}

/// It has memory still.
pub fn is_running(pid: u32) -> bool {
    stat_fields(pid).is_some_and(|fields| {
        fields.get(20).is_some_and(|size| size != "0") || fields.get(17).is_some_and(|threads| threads != "1")
    })
}

pub fn descendants(root: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> =
        pids.filter_map(|pid| Some((pid, stat_fields(pid)?.get(1)?.parse().ok()?))).collect();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(parents.iter().filter(|(pid, of)| *of == parent && *pid != root).map(|(pid, _)| *pid));
        next += 1;
    }
    found.split_off(1)
}
