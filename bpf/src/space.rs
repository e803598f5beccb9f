//! What a process has really mapped, and unwinding through it.

use std::cell::{OnceCell, RefCell};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Module, Unwinder};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::image::Image;
use crate::shared::Call;

const MAX_DEPTH: usize = 1024;

/// A device and an inode.
pub type FileId = (String, u64);

/// The ranks of a job map the same files.
pub type Images = Rc<RefCell<FxHashMap<FileId, Weak<Image>>>>;

/// A stretch of code.
pub struct Mapping {
    pub span: Range<u64>,
    pub file: FileId,
    /// As the process sees it.
    pub path: PathBuf,
    offset: u64,
    loaded: OnceCell<Option<Loaded>>,
}

#[derive(Clone)]
pub struct Loaded {
    pub image: Rc<Image>,
    pub bias: u64,
}

pub struct NativeFrame {
    /// Within the call's instruction, or `None` where the walk failed.
    pub address: Option<u64>,
    pub stack_pointer: u64,
}

pub struct Space {
    pub pid: u32,
    /// In order of address.
    pub mappings: Vec<Mapping>,
    images: Images,
    unwinder: UnwinderX86_64<Arc<[u8]>>,
    /// The starts of the mappings that the unwinder has.
    unwindable: FxHashSet<u64>,
    cache: Option<CacheX86_64>,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let [span, access, offset, device, inode] = [(); 5].map(|()| str::from_utf8(fields.next()?).ok());
        let path = fields.next()?.trim_ascii_start();
        let number = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = span?.split_once('-')?;
        (access?.contains('x') && path.starts_with(b"/")).then_some(())?;
        Some(Self {
            span: number(start)?..number(end)?,
            file: (device?.into(), inode?.parse().ok()?),
            path: OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into(),
            offset: number(offset?)?,
            loaded: OnceCell::new(),
        })
    }

    pub fn is_named(&self, starts: &[&str]) -> bool {
        let name = self.path.file_name().unwrap_or_default().as_bytes();
        starts.iter().any(|start| name.starts_with(start.as_bytes()))
    }
}

impl Space {
    pub fn new(pid: u32, images: Images) -> Self {
        let (mappings, unwindable) = Default::default();
        Self { pid, mappings, images, unwinder: UnwinderX86_64::new(), unwindable, cache: None }
    }

    /// A process that has ended keeps what it had.
    pub fn refresh(&mut self) -> std::io::Result<()> {
        let text = fs::read(format!("/proc/{}/maps", self.pid))?;
        if text.is_empty() {
            return Ok(());
        }
        let mut old: FxHashMap<_, _> = self.mappings.drain(..).map(|old| (old.span.start, old)).collect();
        for new in text.split(|byte| *byte == b'\n').filter_map(Mapping::parse) {
            let is_same =
                old.get(&new.span.start).is_some_and(|old| (&old.span, &old.file) == (&new.span, &new.file));
            self.mappings.push(is_same.then(|| old.remove(&new.span.start)).flatten().unwrap_or(new));
        }
        for start in old.into_keys().filter(|start| self.unwindable.remove(start)) {
            self.unwinder.remove_module(start);
        }
        Ok(())
    }

    pub fn at(&self, address: u64) -> Option<&Mapping> {
        let before = self.mappings.partition_point(|mapping| mapping.span.start <= address);
        self.mappings[..before].last().filter(|mapping| mapping.span.contains(&address))
    }

    /// A path of the process's, as gpuleak can open it.
    pub fn reach(&self, path: &Path) -> PathBuf {
        Path::new(&format!("/proc/{}/root", self.pid)).join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn load<'a>(&self, mapping: &'a Mapping) -> Option<&'a Loaded> {
        let load = || {
            let mut images = self.images.borrow_mut();
            let image = images.get(&mapping.file).and_then(Weak::upgrade);
            let image = image.or_else(|| Image::read(self.open(mapping)?).map(Rc::new))?;
            images.insert(mapping.file.clone(), Rc::downgrade(&image));
            Some(Loaded { bias: image.bias(mapping.span.start, mapping.offset)?, image })
        };
        mapping.loaded.get_or_init(load).as_ref()
    }

    /// The first way also opens a deleted file. The last is for a process that has ended.
    fn open(&self, mapping: &Mapping) -> Option<File> {
        let Range { start, end } = mapping.span;
        let mapped = format!("/proc/{}/map_files/{start:x}-{end:x}", self.pid).into();
        let is_it = |path: &PathBuf| {
            path.metadata().is_ok_and(|found| found.is_file() && found.ino() == mapping.file.1)
        };
        [mapped, self.reach(&mapping.path), mapping.path.clone()]
            .into_iter()
            .filter(is_it)
            .find_map(|path| File::open(path).ok())
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        File::open(format!("/proc/{}/mem", self.pid)).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    /// The callers of a function that has just been entered, innermost first. `stack` starts at its stack pointer.
    pub fn unwind(&mut self, call: &Call, stack: &[u8]) -> Vec<NativeFrame> {
        let mut read = |address| stack_word(call, stack, address).ok_or(());
        let mut frames = Vec::new();
        let mut caller = Ok(Some(call.return_address));
        let mut registers = UnwindRegsX86_64::new(
            call.return_address,
            call.stack_pointer.wrapping_add(8),
            call.frame_pointer,
        );
        while frames.len() < MAX_DEPTH {
            let Ok(next) = caller else {
                frames.push(NativeFrame { address: None, stack_pointer: registers.sp() });
                break;
            };
            let Some(address) = next.and_then(FrameAddress::from_return_address) else { break };
            frames.push(NativeFrame {
                address: Some(address.address_for_lookup()),
                stack_pointer: registers.sp(),
            });
            self.add_tables(address.address_for_lookup());
            caller = self.unwinder.unwind_frame(
                address,
                &mut registers,
                self.cache.get_or_insert_default(),
                &mut read,
            );
        }
        frames
    }

    fn add_tables(&mut self, address: u64) -> Option<()> {
        let mapping = self.at(address).filter(|mapping| !self.unwindable.contains(&mapping.span.start))?;
        let (Loaded { image, bias }, span) = (self.load(mapping)?.clone(), mapping.span.clone());
        self.unwindable.insert(span.start);
        self.unwinder.add_module(Module::new(String::new(), span, bias, image.tables()));
        Some(())
    }
}

pub fn stack_word(call: &Call, stack: &[u8], address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*stack.get(address.checked_sub(call.stack_pointer)? as usize..)?.first_chunk()?))
}
