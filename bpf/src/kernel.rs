//! The probes as the kernel has them: loading, attaching, and their maps. All of it goes with its descriptors,
//! so a gpuleak that is killed leaves nothing behind.

use std::ffi::OsStr;
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use libbpf_rs::{
    Link, MapCore, MapFlags, MapHandle, Object, ObjectBuilder, ProgramAttachType, ProgramInput, ProgramMut,
    RingBuffer, RingBufferBuilder, UprobeMultiOpts, UprobeOpts,
};

use crate::shared::{Process, Python};
use crate::{machine, refusal};

const PROBES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probes.o"));
const TRACEPOINTS: [(&str, &str); 3] =
    [("on_exit", "sched_process_exit"), ("on_exec", "sched_process_exec"), ("on_fork", "sched_process_fork")];

#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Block,
    OutOfMemory,
    Call,
    /// At a function's start, for its return.
    Return,
    /// At the instruction after a call.
    CallSite,
    CodeDeath,
    Empty,
}

pub struct Kernel {
    pub has_return_probes: bool,
    object: Object,
    has_joint_links: bool,
    processes: MapHandle,
    pythons: MapHandle,
    tracepoints: Vec<Link>,
    removals: Vec<JoinHandle<()>>,
    epochs: u64,
}

impl Kernel {
    pub fn load() -> Result<Self> {
        machine::check_privilege()?;
        let has_joint_links = machine::has_joint_links();
        let object = load(has_joint_links).map_err(|error| refusal::explain(&error))?;
        Self {
            has_return_probes: machine::are_return_probes_safe(),
            has_joint_links,
            processes: map(&object, "processes")?,
            pythons: map(&object, "pythons")?,
            object,
            tracepoints: Vec::new(),
            removals: Vec::new(),
            epochs: 0,
        }
        .watch_processes()
    }

    fn watch_processes(mut self) -> Result<Self> {
        self.program("learn_namespace")?.test_run(ProgramInput::default()).context("cannot run a probe")?;
        for (program, tracepoint) in TRACEPOINTS {
            let link = self.program(program)?.attach_raw_tracepoint(tracepoint).context(tracepoint)?;
            self.tracepoints.push(link);
        }
        Ok(self)
    }

    fn program(&self, name: &str) -> Result<ProgramMut<'_>> {
        self.object.progs_mut().find(|program| program.name() == name).context("a probe is missing")
    }

    /// `take` gets each event.
    pub fn ring(&self, mut take: impl FnMut(&[u8]) + 'static) -> Result<RingBuffer<'static>> {
        let events = map(&self.object, "events")?;
        let mut builder = RingBufferBuilder::new();
        builder.add(&events, move |event| {
            take(event);
            0
        })?;
        Ok(builder.build()?)
    }

    /// `places` are offsets in the file, with their cookies. No other process gets a breakpoint.
    pub fn attach(&self, probe: Probe, pid: u32, file: &Path, places: &[(u64, u32)]) -> Result<Vec<Link>> {
        let program = self.program(match probe {
            Probe::Block => "on_block",
            Probe::OutOfMemory => "on_no_memory",
            Probe::Call => "on_call",
            Probe::Return | Probe::CallSite => "on_return",
            Probe::CodeDeath => "on_code_death",
            Probe::Empty => "do_nothing",
        })?;
        let pid = pid as i32;
        let retprobe = probe == Probe::Return;
        if self.has_joint_links && !places.is_empty() {
            let (offsets, cookies) =
                places.iter().map(|&(offset, cookie)| (offset as usize, u64::from(cookie))).unzip();
            let options = UprobeMultiOpts { offsets, cookies, retprobe, ..Default::default() };
            return Ok(vec![program.attach_uprobe_multi_with_opts(pid, file, "", options)?]);
        }
        let one = |&(offset, cookie): &(u64, u32)| {
            let options = UprobeOpts { cookie: cookie.into(), retprobe, ..Default::default() };
            program.attach_uprobe_with_opts(pid, file, offset as usize, options)
        };
        Ok(places.iter().map(one).collect::<Result<_, _>>()?)
    }

    /// Each removal waits for the kernel to be quiet, so they wait side by side.
    pub fn detach(&mut self, links: Vec<Link>) {
        self.removals.retain(|removal| !removal.is_finished());
        let removals = links.into_iter().filter_map(|link| thread::Builder::new().spawn(|| drop(link)).ok());
        self.removals.extend(removals);
    }

    /// From now on its events count, and so do those of the children that it makes.
    pub fn follow(&mut self, pid: u32) {
        self.epochs += 1;
        let process = Process { epoch: self.epochs, deaths: 0, lost: [0; 3] };
        // A child may be there already.
        let _ = self.processes.update(&pid.to_ne_bytes(), bytemuck::bytes_of(&process), MapFlags::NO_EXIST);
    }

    pub fn forget(&self, pid: u32) {
        for map in [&self.processes, &self.pythons] {
            let _ = map.delete(&pid.to_ne_bytes());
        }
    }

    pub fn followed(&self) -> Vec<u32> {
        self.processes.keys().filter_map(|key| Some(u32::from_ne_bytes(key.try_into().ok()?))).collect()
    }

    pub fn losses(&self, pid: u32) -> Option<[u64; 3]> {
        let bytes = self.processes.lookup(&pid.to_ne_bytes(), MapFlags::ANY).ok()??;
        Some(bytemuck::try_pod_read_unaligned::<Process>(&bytes).ok()?.lost)
    }

    pub fn describe_python(&self, pid: u32, python: &Python) -> Result<()> {
        Ok(self.pythons.update(&pid.to_ne_bytes(), bytemuck::bytes_of(python), MapFlags::ANY)?)
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        for removal in self.removals.drain(..) {
            let _ = removal.join();
        }
    }
}

fn load(has_joint_links: bool) -> libbpf_rs::Result<Object> {
    refusal::watch_libbpf();
    let mut object = ObjectBuilder::default().name("gpuleak")?.open_memory(PROBES)?;
    for mut program in object.progs_mut() {
        if has_joint_links && program.section() == OsStr::new("uprobe") {
            program.set_attach_type(ProgramAttachType::TraceUprobeMulti);
        }
    }
    object.load()
}

fn map(object: &Object, name: &str) -> Result<MapHandle> {
    Ok(MapHandle::try_from(&object.maps().find(|map| map.name() == name).context("a map is missing")?)?)
}
