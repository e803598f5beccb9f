//! What this kernel offers, and what this process may do with it.
#![allow(unsafe_code)]

use std::path::Path;
use std::{env, fs};

use anyhow::{Result, bail, ensure};

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const FIRST_USER_NAMESPACE: &str = "user:[4026531837]";
const SYS_URETPROBE: libc::c_long = 335;

const HOW_TO_GET_PRIVILEGE: &str = "run gpuleak with sudo. For a job in a container, run it on the host, or \
    give the container the rights: in Docker --cap-add SYS_ADMIN --cap-add SYS_PTRACE, in Kubernetes the \
    same two under securityContext.capabilities.add, or kubectl debug --target with --profile=sysadmin";
pub const OLDEST_TESTED_KERNEL: &str = "Linux 6.1";

pub fn kernel_release() -> String {
    // gVisor has no /proc/sys/kernel/osrelease. This file starts with "Linux version" and the release.
    let description = fs::read_to_string("/proc/version").unwrap_or_default();
    description.split(' ').nth(2).unwrap_or("unknown").into()
}

fn version(release: &str) -> (u32, u32) {
    let mut numbers =
        release.split(|character: char| !character.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Names what is missing, and how to get it. It loads nothing.
pub fn check_privilege() -> Result<()> {
    // These come first, as no privilege makes up for them.
    check_kernel_features()?;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let held =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let wanted = [(CAP_SYS_ADMIN, "CAP_SYS_ADMIN"), (CAP_SYS_PTRACE, "CAP_SYS_PTRACE")];
    let missing = wanted.iter().filter(|(bit, _)| held.unwrap_or(0) >> bit & 1 == 0).map(|(_, name)| *name);
    let missing = missing.collect::<Vec<_>>().join(" and ");
    ensure!(
        missing.is_empty(),
        "eBPF probes need {missing}, which gpuleak does not have; {HOW_TO_GET_PRIVILEGE}"
    );
    if fs::read_link("/proc/self/ns/user").is_ok_and(|name| name != Path::new(FIRST_USER_NAMESPACE)) {
        bail!(
            "eBPF probes need root on the host, but gpuleak is root only in a user namespace, as in a rootless \
             container; {HOW_TO_GET_PRIVILEGE}"
        );
    }
    Ok(())
}

fn check_kernel_features() -> Result<()> {
    let features = [
        ("/sys/bus/event_source/devices/uprobe", "uprobes (CONFIG_UPROBE_EVENTS)"),
        ("/sys/kernel/btf/vmlinux", "BTF (CONFIG_DEBUG_INFO_BTF)"),
    ];
    let missing = features.iter().filter(|(path, _)| !Path::new(path).exists()).map(|(_, name)| *name);
    let missing = missing.collect::<Vec<_>>().join(" and no ");
    ensure!(
        missing.is_empty(),
        "this kernel, {}, shows no {missing} under /sys; use a distribution's kernel from {OLDEST_TESTED_KERNEL} on, \
         and in Docker or Kubernetes a runtime other than gVisor. gpuleak trace needs neither",
        kernel_release()
    );
    Ok(())
}

/// One link for many probes is far quicker to make and to remove. Before 6.10 it missed a process's other threads.
pub fn has_joint_links() -> bool {
    version(&kernel_release()) >= (6, 10) && env::var_os("GPULEAK_PLAIN_UPROBES").is_none()
}

/// From 6.11 on, a return probe makes a system call, for which a seccomp filter may kill the job. Later kernels
/// let it pass any filter. Both changes have been backported, so the kernel is asked.
pub fn are_return_probes_safe() -> bool {
    let has_the_call = || {
        version(&kernel_release()) >= (6, 11)
            || fs::read_to_string("/proc/kallsyms").map_or(true, |symbols| symbols.contains("sys_uretprobe"))
    };
    env::var_os("GPULEAK_PLAIN_UPROBES").is_none() && (passes_filters(SYS_URETPROBE) || !has_the_call())
}

/// Makes the call in a child whose filter refuses it.
fn passes_filters(call: libc::c_long) -> bool {
    const PASSED: i32 = 0;
    extern "C" fn leave(_: i32) {
        // SAFETY: it only ends the child.
        unsafe { libc::_exit(PASSED) }
    }
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, call as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EDOM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let mut status = -1;
    // SAFETY: the child makes only system calls, and `filter` outlives them.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            // This is how the kernel answers the call when no probe made it.
            libc::signal(libc::SIGILL, leave as extern "C" fn(i32) as usize);
            libc::prctl(libc::PR_SET_DUMPABLE, 0, 0, 0, 0);
            let is_filtered = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) == 0;
            let passed = is_filtered && (libc::syscall(call) >= 0 || *libc::__errno_location() != libc::EDOM);
            libc::_exit(if passed { PASSED } else { 1 });
        }
        child > 0 && libc::waitpid(child, &mut status, 0) == child && status == PASSED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_filters_apply_to_does_not_pass() {
        assert!(!passes_filters(libc::SYS_getppid));
    }

    #[test]
    fn releases_have_their_versions() {
        assert_eq!(["5.15.0-91-generic", "6.9-rc1", ""].map(version), [(5, 15), (6, 9), (0, 0)]);
    }
}
