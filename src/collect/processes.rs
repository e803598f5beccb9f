//! What `/proc` says about the job's processes.

use std::fs;

/// The first number in a line of a process's status, such as `Tgid` or `Uid`.
pub fn status_number(pid: u32, name: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let values = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    values.split_whitespace().next()?.parse().ok()
}

/// Whether it may have fewer rights than gpuleak, so that gpuleak must load no library that it names.
pub fn has_other_user(pid: u32) -> bool {
    status_number(pid, "Uid") != Some(nix::unistd::geteuid().as_raw())
}

pub fn is_fork_without_exec(pid: u32) -> bool {
    const PF_FORKNOEXEC: u32 = 0x40;
    let flags = gpuleak_bpf::stat_fields(pid).and_then(|fields| fields.get(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & PF_FORKNOEXEC != 0)
}
