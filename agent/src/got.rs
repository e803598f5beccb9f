//! Changes a loaded library's tables: its global offset table, to redirect its calls, and its soname.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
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

pub fn page_of(address: usize) -> usize {
    // SAFETY: it only reads a constant of the system.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    address & !(page_size - 1)
}

/// The first loaded library that is wanted. None can be unloaded while `is_wanted` looks at it.
fn search(mut is_wanted: impl FnMut(&Image) -> bool) -> Option<Image> {
    type Search<'a> = (&'a mut dyn FnMut(&Image) -> bool, Option<Image>);

    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the `Search` that it was given.
        let (info, (is_wanted, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
        // SAFETY: the name is a C string that lives as long as the library.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) };
        // SAFETY: the program headers are mapped for as long as the library is.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        *found = Some(Image { path, base: info.dlpi_addr as usize, headers }).filter(is_wanted);
        found.is_some().into()
    }

    let mut search: Search = (&mut is_wanted, None);
    // SAFETY: `visit` expects a `Search`.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

impl Image {
    /// The first loaded library whose file name starts with `prefix`.
    ///
    /// # Safety
    /// That library is not unloaded while the result is in use.
    pub unsafe fn find(prefix: &str) -> Option<Self> {
        search(|image| image.is_named(prefix))
    }

    /// The library that was loaded by this path.
    ///
    /// # Safety
    /// As for [`Self::find`].
    pub unsafe fn at(path: &CStr) -> Option<Self> {
        search(|image| image.path == path)
    }

    /// The paths of all loaded libraries whose file names start with `prefix`.
    pub fn paths(prefix: &str) -> Vec<CString> {
        let mut paths = Vec::new();
        search(|image| {
            if image.is_named(prefix) {
                paths.push(image.path.into());
            }
            false
        });
        paths
    }

    fn is_named(&self, prefix: &str) -> bool {
        let name = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(prefix.as_bytes())
    }

    /// Makes the soname the empty string, so that the loader does not give this library to whoever asks for it
    /// by that name.
    pub fn hide_soname(&self) {
        let is_writable =
            self.header(libc::PT_DYNAMIC).is_some_and(|header| header.p_flags & libc::PF_W != 0);
        if is_writable && let Some(slot) = self.dynamic_slot(DT_SONAME) {
            self.write_slot(slot as usize, 0);
        }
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

    /// Makes a vtable of this library's call `replacement`.
    ///
    /// # Safety
    /// `slot` lies in such a vtable, and `replacement` has the signature of the function that it holds.
    pub unsafe fn replace_virtual(&self, slot: usize, replacement: usize) -> bool {
        self.write_slot(slot, replacement)
    }

    /// From its lowest mapped address to its highest.
    pub fn addresses(&self) -> Range<usize> {
        let loaded = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let end = loaded.map(|header| (header.p_vaddr + header.p_memsz) as usize).max().unwrap_or(0);
        self.base..self.base + end
    }

    fn write_slot(&self, slot: usize, value: usize) -> bool {
        // The loader rounds both ends of the read-only stretch down.
        let sealed = self
            .span(libc::PT_GNU_RELRO)
            .is_some_and(|span| (page_of(span.start)..page_of(span.end)).contains(&slot));
        // SAFETY: the page belongs to the library's data, and stays readable throughout.
        let protect = |access| unsafe { libc::mprotect(page_of(slot) as *mut c_void, 1, access) } == 0;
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

    fn header(&self, kind: u32) -> Option<&libc::Elf64_Phdr> {
        self.headers.iter().find(|header| header.p_type == kind)
    }

    fn span(&self, kind: u32) -> Option<Range<usize>> {
        let header = self.header(kind)?;
        let start = self.base + header.p_vaddr as usize;
        Some(start..start + header.p_memsz as usize)
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        // SAFETY: the slot lies in the dynamic section.
        self.dynamic_slot(tag).map(|slot| unsafe { *slot })
    }

    fn dynamic_slot(&self, tag: usize) -> Option<*const usize> {
        let span = self.span(libc::PT_DYNAMIC)?;
        // SAFETY: the dynamic section is a mapped array of tags and values.
        let entries = unsafe { slice::from_raw_parts(span.start as *const [usize; 2], span.len() / 16) };
        let entry = entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag)?;
        Some(&raw const entry[1])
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
