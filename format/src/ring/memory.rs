//! Memory that two processes share.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

/// A mapping of a whole memory file, seen as atomic words because the other process writes it too.
pub struct SharedWords(NonNull<[AtomicU64]>);

// SAFETY: the mapping belongs to no thread and is reached only through atomics.
unsafe impl Send for SharedWords {}
// SAFETY: as above.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    /// Makes zeroed memory, and the file by which another process can map it. Unlike a file in
    /// `/dev/shm`, it cannot run out of room and raise `SIGBUS`.
    pub fn create(words: usize) -> io::Result<(Self, File)> {
        // SAFETY: the name is a C string.
        let fd = unsafe { libc::memfd_create(c"gpuleak".as_ptr(), libc::MFD_CLOEXEC) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        let file = unsafe { File::from_raw_fd(fd) };
        file.set_len(words as u64 * 8)?;
        Ok((Self::map(&file)?, file))
    }

    /// The most words that `ulimit -f` allows. Asking for more raises `SIGXFSZ`, which kills.
    pub fn most_words() -> usize {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is there to be written.
        let known = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) } == 0;
        if known { (limit.rlim_cur / 8) as usize } else { usize::MAX }
    }

    pub fn map(file: &File) -> io::Result<Self> {
        let words = (file.metadata()?.len() / 8) as usize;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), words * 8, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        match NonNull::new(start.cast()) {
            Some(first) if start != libc::MAP_FAILED => Ok(Self(NonNull::slice_from_raw_parts(first, words))),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// Maps every page now, which is cheaper than a fault for each. Kernels before 5.14 refuse, harmlessly.
    pub fn populate(&self) {
        // SAFETY: the range is this mapping, and the advice changes no content.
        unsafe { libc::madvise(self.0.as_ptr().cast(), self.0.len() * 8, libc::MADV_POPULATE_WRITE) };
    }

    /// Gives the pages back for every process that maps them. They read as zeroes afterwards.
    pub fn discard(&self) {
        // SAFETY: the range is this mapping, and zeroes are valid words.
        unsafe { libc::madvise(self.0.as_ptr().cast(), self.0.len() * 8, libc::MADV_REMOVE) };
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lasts until `drop`, and neither side shrinks the file.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and no borrow of it is left.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len() * 8) };
    }
}

/// Fetches two cache lines for writing, a few events ahead of `word`.
#[inline(always)]
pub fn prefetch_after(word: &AtomicU64) {
    // SAFETY: they are hints, which touch no memory and cannot fault.
    unsafe {
        std::arch::asm!("prefetchw [{0} + 384]", "prefetchw [{0} + 448]", in(reg) word.as_ptr(), options(nostack, preserves_flags, readonly))
    };
}
