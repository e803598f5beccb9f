//! Redirects one library's calls to a function, by rewriting its global offset table.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;

/// `JUMP_SLOT`, and `GLOB_DAT` for a library built with `-fno-plt`.
#[cfg(target_arch = "x86_64")]
const CALL_RELOCATIONS: [u32; 2] = [7, 6];
#[cfg(target_arch = "aarch64")]
const CALL_RELOCATIONS: [u32; 2] = [1026, 1025];

#[repr(C)]
struct Relocation {
    offset: usize,
    info: u64,
    addend: isize,
}

/// A loaded library.
pub struct Image {
    pub path: &'static CStr,
    base: usize,
    headers: &'static [libc::Elf64_Phdr],
}

impl Image {
    /// The first loaded library whose file name starts with `prefix`.
    ///
    /// # Safety
    /// That library is not unloaded while the result is in use.
    pub unsafe fn find(prefix: &str) -> Option<Self> {
        type Search<'a> = (&'a str, Option<Image>);

        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and the `Search` that it was given.
            let (info, (prefix, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: the name is a C string that lives as long as the library.
            let path = unsafe { CStr::from_ptr(info.dlpi_name) };
            let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            if name.starts_with(prefix.as_bytes()) {
                // SAFETY: the program headers are mapped for as long as the library is.
                let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
                *found = Some(Image { path, base: info.dlpi_addr as usize, headers });
            }
            found.is_some().into()
        }

        let mut search: Search = (prefix, None);
        // SAFETY: `visit` expects a `Search`.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// Makes this library call `replacement` instead of `symbol`, and says whether it calls it at all.
    ///
    /// # Safety
    /// `replacement` is a function with the signature of `symbol`.
    pub unsafe fn redirect(&self, symbol: &CStr, replacement: usize) -> bool {
        let (Some(symbols), Some(names)) = (self.table(DT_SYMTAB), self.table(DT_STRTAB)) else {
            return false;
        };
        let mut redirected = false;
        for relocation in
            self.relocations(DT_JMPREL, DT_PLTRELSZ).iter().chain(self.relocations(DT_RELA, DT_RELASZ))
        {
            if !CALL_RELOCATIONS.contains(&(relocation.info as u32)) {
                continue;
            }
            // SAFETY: the loader has followed the same index and offset into the same tables.
            let name = unsafe {
                let entry = &*(symbols as *const libc::Elf64_Sym).add((relocation.info >> 32) as usize);
                CStr::from_ptr((names as *const c_char).add(entry.st_name as usize))
            };
            if name == symbol {
                redirected |= self.write_slot(self.base + relocation.offset, replacement);
            }
        }
        redirected
    }

    fn write_slot(&self, slot: usize, value: usize) -> bool {
        // SAFETY: it only reads a constant of the system.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page_of = |address: usize| address & !(page_size - 1);
        // The loader rounds both ends of the read-only stretch down.
        let sealed = self
            .span(libc::PT_GNU_RELRO)
            .is_some_and(|span| (page_of(span.start)..page_of(span.end)).contains(&slot));
        // SAFETY: the page belongs to the library's data, and stays readable throughout.
        let protect =
            |access| unsafe { libc::mprotect(page_of(slot) as *mut c_void, page_size, access) } == 0;
        if sealed && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return false;
        }
        // SAFETY: the slot is an aligned word, writable now. Other threads see the old or the new function.
        unsafe { AtomicUsize::from_ptr(slot as *mut usize) }.store(value, Ordering::Release);
        if sealed {
            protect(libc::PROT_READ);
        }
        true
    }

    fn span(&self, kind: u32) -> Option<Range<usize>> {
        let header = self.headers.iter().find(|header| header.p_type == kind)?;
        let start = self.base + header.p_vaddr as usize;
        Some(start..start + header.p_memsz as usize)
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        let span = self.span(libc::PT_DYNAMIC)?;
        // SAFETY: the dynamic section is a mapped array of tags and values.
        let entries = unsafe { slice::from_raw_parts(span.start as *const [usize; 2], span.len() / 16) };
        entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The loader makes these addresses absolute, unless the dynamic section is read-only.
    fn table(&self, tag: usize) -> Option<usize> {
        self.dynamic(tag).map(|address| if address < self.base { self.base + address } else { address })
    }

    fn relocations(&self, table: usize, size: usize) -> &[Relocation] {
        let (Some(start), Some(bytes)) = (self.table(table), self.dynamic(size)) else { return &[] };
        // SAFETY: the dynamic section says that this array is mapped there.
        unsafe { slice::from_raw_parts(start as *const Relocation, bytes / size_of::<Relocation>()) }
    }
}
