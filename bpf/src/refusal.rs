//! Says why the kernel did not load the probes. gpuleak has the privilege by then, so sudo is never the fix.

use std::env;
use std::sync::Mutex;

use anyhow::anyhow;
use libbpf_rs::{ErrorKind, PrintLevel};

use crate::machine::{OLDEST_TESTED_KERNEL, kernel_release};

/// The verifier and a security module give the same error number, so only libbpf's log tells them apart.
static VERIFIER_REASON: Mutex<Option<String>> = Mutex::new(None);

/// Call it before loading.
pub fn watch_libbpf() {
    libbpf_rs::set_print(Some((PrintLevel::Info, take_message)));
}

fn take_message(_: PrintLevel, message: String) {
    // The whole log is for whoever works on the probes.
    if env::var_os("GPULEAK_BPF_LOG").is_some() {
        eprint!("{message}");
    }
    if let (Some(reason), Ok(mut kept)) = (verifier_reason(&message), VERIFIER_REASON.lock()) {
        *kept = Some(reason.into());
    }
}

/// The verifier's log ends with its reason, and then a line of statistics.
fn verifier_reason(message: &str) -> Option<&str> {
    let (_, log) = message.split_once("-- BEGIN PROG LOAD LOG --")?;
    let is_reason =
        |line: &&str| !line.is_empty() && !line.starts_with("processed ") && !line.starts_with("-- END");
    log.lines().rfind(is_reason)
}

pub fn explain(error: &libbpf_rs::Error) -> anyhow::Error {
    let release = kernel_release();
    let reason = VERIFIER_REASON.lock().ok().and_then(|mut kept| kept.take());
    let cause = match reason {
        Some(reason) => {
            format!("the verifier of this kernel, {release}, refused gpuleak's probes ({reason})")
        }
        None if error.kind() == ErrorKind::PermissionDenied => {
            return anyhow!(
                "gpuleak has the capabilities, but this kernel, {release}, refused eBPF ({error}), as under a seccomp \
                 profile, a security module or lockdown; for a job in a container, run gpuleak on the host. gpuleak \
                 trace needs no eBPF"
            );
        }
        None => format!("this kernel, {release}, did not accept gpuleak's probes ({error})"),
    };
    anyhow!(
        "{cause}; the oldest that they are tested on is {OLDEST_TESTED_KERNEL}, and a container has the host's kernel. \
         GPULEAK_BPF_LOG=1 shows the whole log. gpuleak trace needs no eBPF"
    )
}
