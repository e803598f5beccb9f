//! A program's or a library's file. It is only read, never loaded: it may be another user's.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use gpuleak_format::wire::build_id_text;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache};

const PAGE: u64 = 4096;
const LARGEST_TABLE: u64 = 1 << 30;

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;
pub type Tables = ExplicitModuleSectionInfo<Arc<[u8]>>;

pub struct Image {
    file: File,
    /// In hexadecimal.
    pub build_id: String,
    /// Each executable segment's place in the file, and its address.
    code: Vec<(Range<u64>, u64)>,
    tables: OnceCell<Tables>,
}

impl Image {
    pub fn read(file: File) -> Option<Self> {
        let (build_id, code) = with_elf(&file, |elf| {
            let id = elf.build_id().ok().flatten().unwrap_or_default();
            let order = elf.endian();
            let is_code = |header: &&object::elf::ProgramHeader64<_>| {
                header.p_type(order) == object::elf::PT_LOAD
                    && header.p_flags(order).contains(object::elf::PF_X)
            };
            let code = elf.elf_program_headers().iter().filter(is_code).map(|header| {
                let start = header.p_offset(order);
                (start..start.saturating_add(header.p_filesz(order)), header.p_vaddr(order))
            });
            (build_id_text(id), code.collect())
        })?;
        Some(Self { file, build_id, code, tables: OnceCell::new() })
    }

    /// It names this very file, whichever namespace it is in and even if it has been deleted.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// What is added to its addresses, in a process that has the page at `offset` mapped at `start`.
    pub fn bias(&self, start: u64, offset: u64) -> Option<u64> {
        let (place, address) =
            self.code.iter().find(|(place, _)| (place.start / PAGE * PAGE..place.end).contains(&offset))?;
        Some(start.wrapping_sub(address.wrapping_add(offset).wrapping_sub(place.start)))
    }

    /// Where in the file the instruction at this address is.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.code.iter().find_map(|(place, start)| {
            address.checked_sub(*start)?.checked_add(place.start).filter(|offset| place.contains(offset))
        })
    }

    /// The addresses of the exported symbols with these names.
    pub fn exports(&self, names: &[&str]) -> Vec<Option<u64>> {
        let found =
            self.find(false, names.len(), |name| names.iter().position(|wanted| wanted.as_bytes() == name));
        found.into_iter().map(|span| Some(span?.start)).collect()
    }

    /// The functions whose names start so, exported or not. A `.cold` part is no function.
    pub fn functions(&self, starts: &[&str]) -> Vec<Option<Range<u64>>> {
        self.find(true, starts.len(), |name| {
            starts
                .iter()
                .position(|start| name.starts_with(start.as_bytes()))
                .filter(|_| !name.contains(&b'.'))
        })
    }

    fn find(
        &self,
        with_hidden: bool,
        count: usize,
        index_of: impl Fn(&[u8]) -> Option<usize>,
    ) -> Vec<Option<Range<u64>>> {
        let mut found = vec![None; count];
        with_elf(&self.file, |elf| {
            let tables =
                [(".dynstr", Some(elf.dynamic_symbols())), (".strtab", with_hidden.then(|| elf.symbols()))];
            for (section, symbols) in tables {
                // In one read: the cache would make one for each name.
                let (Some(symbols), Some((_, names))) = (symbols, self.section(elf, section)) else {
                    continue;
                };
                for symbol in symbols.filter(|symbol| !symbol.is_undefined()) {
                    let name = names
                        .get(symbol.elf_symbol().st_name.get(elf.endian()) as usize..)
                        .unwrap_or_default();
                    let name = std::ffi::CStr::from_bytes_until_nul(name).unwrap_or_default();
                    if let Some(index) = index_of(name.to_bytes()) {
                        found[index]
                            .get_or_insert(symbol.address()..symbol.address().saturating_add(symbol.size()));
                    }
                }
            }
        });
        found
    }

    fn section(&self, elf: &Elf, name: &str) -> Option<(Range<u64>, Arc<[u8]>)> {
        let section = elf.section_by_name(name)?;
        let (offset, size) = section.file_range().filter(|(_, size)| *size <= LARGEST_TABLE)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some((section.address()..section.address().saturating_add(size), bytes.into()))
    }

    /// For unwinding.
    pub fn tables(&self) -> Tables {
        let read = |elf: &Elf| {
            let (eh_frame_hdr_svma, eh_frame_hdr) = self.section(elf, ".eh_frame_hdr").unzip();
            let (eh_frame_svma, eh_frame) = self.section(elf, ".eh_frame").unzip();
            Tables { eh_frame_hdr_svma, eh_frame_hdr, eh_frame_svma, eh_frame, ..Default::default() }
        };
        self.tables.get_or_init(|| with_elf(&self.file, read).unwrap_or_default()).clone()
    }
}

fn with_elf<T>(file: &File, read: impl FnOnce(&Elf) -> T) -> Option<T> {
    let data = ReadCache::new(file);
    Elf::parse(&data).ok().map(|elf| read(&elf))
}
