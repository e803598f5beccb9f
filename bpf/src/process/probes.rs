//! Puts probes on the libraries that a process has mapped, as they come.
//!
//! No C++ function gets a return probe: an exception could not unwind through it.

use anyhow::{Context, Result};
use gpuleak_abi::cpython::unsupported;
use gpuleak_abi::torch::{
    AUTOGRAD_THREADS, BACKWARD_BEGINS, BACKWARD_ENDS, REPORT_BLOCK, REPORT_OUT_OF_MEMORY,
};
use gpuleak_format::clock::now_ns;
use gpuleak_format::{Fact, Layer, Package};
use rustc_hash::FxHashSet;

use super::{Followed, Scope};
use crate::driver;
use crate::kernel::{Kernel, Probe};
use crate::python::{self, Search};
use crate::shared::{WITH_RESULT, WITH_STACK};
use crate::space::{FileId, Loaded};

/// The numbers in cookies. The driver's functions follow.
pub const NEW_THREAD: u32 = 0;
pub const LIBRARIES_CHANGE: u32 = 1;
pub const BACKWARD_BEGIN: u32 = 2;
pub const BACKWARD_END: u32 = 3;
pub const EXIT: u32 = 4;
pub const FIRST_DRIVER_FUNCTION: u32 = 5;

const DRIVER: &str = "libcuda.so";
pub const ALLOCATOR: &str = "libc10.so";
const FIRST_CALLS_MISSED: &str =
    "return probes are not safe on this kernel, so the first calls from each place in the code are missed";

type Attach = fn(&mut Followed, &Kernel, &Loaded) -> Result<()>;

#[derive(Default)]
pub struct Probes {
    files: FxHashSet<FileId>,
    has_python_failed: bool,
    is_described: bool,
    pub has_driver: bool,
    pub has_allocator: bool,
}

impl Followed {
    pub fn attach_new(&mut self, kernel: &Kernel) -> Result<()> {
        self.is_stale = false;
        // The loader's probe comes before the last look, so that no library slips in between.
        self.space.refresh().context("cannot read its memory map")?;
        if self.attach_to(kernel, &["ld-linux", "ld-2.", "ld-musl"], Self::probe_loader)? {
            self.space.refresh()?;
        }
        if !self.space.mappings.iter().any(|mapping| mapping.is_named(&[DRIVER, ALLOCATOR])) {
            return Ok(());
        }
        if self.scope == Scope::Empty {
            return self.attach_to(kernel, &[ALLOCATOR], Self::probe_allocator).map(drop);
        }
        if self.scope == Scope::Whole && !std::mem::replace(&mut self.probes.is_described, true) {
            self.introduce();
        }
        self.probe_python(kernel)?;
        self.attach_to(kernel, &["libtorch_cpu.so"], Self::probe_autograd)?;
        if self.scope == Scope::Whole {
            self.attach_to(kernel, &["libc.so", "libc-2."], Self::probe_exit)?;
            self.attach_to(kernel, &[ALLOCATOR], Self::probe_allocator)?;
        }
        self.attach_to(kernel, &[DRIVER], Self::probe_driver).map(drop)
    }

    pub fn has_probes(&self) -> bool {
        self.probes.has_driver || self.probes.has_allocator
    }

    /// Returns whether there was a new file of such a name.
    fn attach_to(&mut self, kernel: &Kernel, names: &[&str], attach: Attach) -> Result<bool> {
        let new = self
            .space
            .mappings
            .iter()
            .filter(|mapping| mapping.is_named(names) && self.probes.files.insert(mapping.file.clone()));
        let new: Vec<_> =
            new.map(|mapping| (mapping.path.clone(), self.space.load(mapping).cloned())).collect();
        for (path, loaded) in &new {
            let attached =
                loaded.as_ref().context("it cannot be read").and_then(|loaded| attach(self, kernel, loaded));
            attached.with_context(|| format!("cannot put probes on {}", path.display()))?;
        }
        Ok(!new.is_empty())
    }

    /// `places` are addresses in the file, with cookies. It returns whether any was found.
    fn probe(
        &mut self,
        kernel: &Kernel,
        probe: Probe,
        loaded: &Loaded,
        places: &[(Option<u64>, u32)],
    ) -> Result<bool> {
        let mut taken = FxHashSet::default();
        let places =
            places.iter().filter_map(|&(address, cookie)| Some((loaded.image.offset_of(address?)?, cookie)));
        // Two names can be one function.
        let places: Vec<_> = places.filter(|(offset, _)| taken.insert(*offset)).collect();
        self.links.extend(kernel.attach(probe, self.space.pid, &loaded.image.path(), &places)?);
        Ok(!places.is_empty())
    }

    /// `address` is in the process.
    fn probe_at(&mut self, kernel: &Kernel, probe: Probe, address: u64) -> Result<bool> {
        let loaded = self.space.at(address).and_then(|mapping| self.space.load(mapping)).cloned();
        let Some(loaded) = loaded else { return Ok(false) };
        self.probe(kernel, probe, &loaded, &[(Some(address.wrapping_sub(loaded.bias)), 0)])
    }

    /// The loader calls this empty function for debuggers.
    fn probe_loader(&mut self, kernel: &Kernel, loaded: &Loaded) -> Result<()> {
        self.probe(
            kernel,
            Probe::Call,
            loaded,
            &[(loaded.image.exports(&["_dl_debug_state"])[0], LIBRARIES_CHANGE)],
        )
        .map(drop)
    }

    fn probe_exit(&mut self, kernel: &Kernel, loaded: &Loaded) -> Result<()> {
        self.probe(kernel, Probe::Call, loaded, &[(loaded.image.exports(&["exit"])[0], EXIT)]).map(drop)
    }

    fn probe_python(&mut self, kernel: &Kernel) -> Result<()> {
        if self.python.is_some() || self.probes.has_python_failed {
            return Ok(());
        }
        match python::find(&self.space) {
            Search::Found(python) if self.probe_at(kernel, Probe::CodeDeath, python.code_dealloc)? => {
                kernel.describe_python(self.space.pid, &python.for_probes)?;
                if self.scope == Scope::Whole {
                    let version = python.version.clone();
                    self.out.state(Fact::Package(Package {
                        name: "python".into(),
                        version,
                        folder: String::new(),
                    }));
                }
                self.python = Some(*python);
            }
            Search::Unreadable(version) => {
                self.probes.has_python_failed = true;
                self.out.state(Fact::Notice(unsupported(&version)));
            }
            _ => {}
        }
        Ok(())
    }

    fn probe_autograd(&mut self, kernel: &Kernel, loaded: &Loaded) -> Result<()> {
        let found =
            loaded.image.functions(&[&[BACKWARD_BEGINS, BACKWARD_ENDS][..], &AUTOGRAD_THREADS].concat());
        let moved = |span: &std::ops::Range<u64>| {
            span.start.wrapping_add(loaded.bias)..span.end.wrapping_add(loaded.bias)
        };
        self.autograd.extend(found[2..].iter().flatten().map(moved));
        let start = |index: usize| found[index].as_ref().map(|span| span.start);
        self.probe(
            kernel,
            Probe::Call,
            loaded,
            &[(start(1), BACKWARD_END), (start(0), BACKWARD_BEGIN | WITH_STACK)],
        )?;
        if start(0).is_none() || self.autograd.is_empty() {
            self.out.state(Fact::Notice(
                "allocations made in backward have no stack on this version of PyTorch".into(),
            ));
        }
        Ok(())
    }

    fn probe_allocator(&mut self, kernel: &Kernel, loaded: &Loaded) -> Result<()> {
        let found = loaded
            .image
            .exports(&[REPORT_BLOCK, REPORT_OUT_OF_MEMORY].map(|name| name.to_str().unwrap_or_default()));
        self.probe(kernel, Probe::OutOfMemory, loaded, &[(found[1], 0)])?;
        let probe = if self.scope == Scope::Empty { Probe::Empty } else { Probe::Block };
        self.probes.has_allocator = self.probe(kernel, probe, loaded, &[(found[0], 0)])?;
        self.describe_pytorch();
        Ok(())
    }

    fn probe_driver(&mut self, kernel: &Kernel, loaded: &Loaded) -> Result<()> {
        let (names, functions): (Vec<_>, Vec<_>) = driver::functions().unzip();
        let cookies =
            (FIRST_DRIVER_FUNCTION..).zip(functions).map(|(number, function)| number | function.flags());
        let mut places: Vec<_> = loaded.image.exports(&names).into_iter().zip(cookies).collect();
        // Returns come before entries and frees before allocations, so that none is seen without the other.
        places.sort_by_key(|(_, cookie)| cookie & WITH_STACK);
        if kernel.has_return_probes {
            let with_result: Vec<_> =
                places.iter().copied().filter(|(_, cookie)| cookie & WITH_RESULT != 0).collect();
            self.probe(kernel, Probe::Return, loaded, &with_result)?;
        } else {
            self.driver.saw_all = false;
            self.out.state(Fact::DriverPartial(FIRST_CALLS_MISSED.into()));
        }
        self.probes.has_driver = self.probe(kernel, Probe::Call, loaded, &places)?;
        if self.scope == Scope::Whole {
            self.out.state(Fact::Sight { layer: Layer::Driver, blind: None });
            // The job may have been given gpusim when gpuleak was not.
            if loaded.image.functions(&["gpusim_"])[0].is_some() {
                self.out.state(Fact::Simulated);
            }
        }
        Ok(())
    }

    /// Where return probes are not safe, an ordinary probe after each call does their work.
    pub fn probe_call_sites(&mut self, kernel: &Kernel) -> Result<()> {
        for address in std::mem::take(&mut self.new_call_sites) {
            self.call_sites.insert(address, u64::MAX);
            if self.probe_at(kernel, Probe::CallSite, address)? {
                self.call_sites.insert(address, now_ns());
            }
        }
        Ok(())
    }
}
