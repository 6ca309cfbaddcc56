//! Lays an object's sections out as one image and resolves its references.
//!
//! The image is code, then a jump stub per import, then (from a page boundary) constants and an address table.

use std::collections::HashMap;

use oarlock_abi::ENTRY_SYMBOL;
use object::elf::{self, FileHeader64};
use object::read::elf::{ElfFile, ElfSection, ElfSymbol};
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionFlags, SectionIndex, SymbolKind,
};

use super::relocate::{Machine, STUB_BYTES, Target};

type Header = FileHeader64<LittleEndian>;

/// Bounds what a damaged header can make us map.
const MAX_SECTION_BYTES: u64 = 1 << 28;

/// All that generated code may import.
fn imports() -> [(&'static str, *const ()); 3] {
    [("memcpy", libc::memcpy as _), ("memmove", libc::memmove as _), ("memset", libc::memset as _)]
}

pub struct Layout<'a> {
    file: ElfFile<'a, Header>,
    sections: HashMap<SectionIndex, usize>,
    stubs: usize,
    /// Has a slot for each symbol, filled when a relocation asks for it.
    table: usize,
    pub machine: Machine,
    pub text_size: usize,
    pub size: usize,
}

impl<'a> Layout<'a> {
    pub fn new(object: &'a [u8], page: usize) -> Result<Layout<'a>, String> {
        let file = ElfFile::<Header>::parse(object).map_err(text)?;
        let machine = match (file.kind(), file.architecture()) {
            (ObjectKind::Relocatable, Architecture::X86_64) => Machine::X86_64,
            (ObjectKind::Relocatable, Architecture::Aarch64) => Machine::Aarch64,
            _ => return Err("it is not a relocatable object for x86-64 or AArch64".into()),
        };
        let mut sections = HashMap::new();
        let mut place = |executable: bool, mut end: usize| {
            for section in file.sections() {
                if is_executable(&section, page)? == Some(executable) {
                    end = end.next_multiple_of(section.align().max(1) as usize);
                    sections.insert(section.index(), end);
                    end += section.size() as usize;
                }
            }
            Ok::<_, String>(end.next_multiple_of(STUB_BYTES))
        };
        let stubs = place(true, 0)?;
        let text_size = (stubs + imports().len() * STUB_BYTES).next_multiple_of(page);
        let table = place(false, text_size)?;
        let size = (table + 8 * (file.symbols().count() + 1)).next_multiple_of(page);
        Ok(Layout { file, sections, stubs, table, machine, text_size, size })
    }

    /// Fills the zeroed `image`, which will run at address `base`, and returns the entry point's offset.
    pub fn link(&self, image: &mut [u8], base: u64) -> Result<usize, String> {
        for (stub, (_, address)) in image[self.stubs..].chunks_mut(STUB_BYTES).zip(imports()) {
            stub.copy_from_slice(&self.machine.stub(address as u64));
        }
        for section in self.file.sections() {
            let Some(&start) = self.sections.get(&section.index()) else { continue };
            let data = section.data().map_err(text)?;
            image[start..][..data.len()].copy_from_slice(data);
            for (offset, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    return Err("a relocation has no symbol".into());
                };
                let symbol = base + self.offset_of(&self.file.symbol_by_index(index).map_err(text)?)? as u64;
                let slot = self.table + 8 * index.0;
                image[slot..][..8].copy_from_slice(&symbol.to_le_bytes());
                let target = Target { symbol, slot: base + slot as u64, addend: relocation.addend() };
                let bytes = image[start..][..data.len()].get_mut(offset as usize..).unwrap_or_default();
                self.machine.relocate(r_type, bytes, (base + start as u64).wrapping_add(offset), target)?;
            }
        }
        let entry = self.file.symbol_by_name(ENTRY_SYMBOL).filter(|symbol| symbol.kind() == SymbolKind::Text);
        match entry.map(|entry| self.offset_of(&entry)).transpose()? {
            Some(offset) if offset < self.stubs => Ok(offset),
            _ => Err(format!("it does not define the function {ENTRY_SYMBOL}")),
        }
    }

    fn offset_of(&self, symbol: &ElfSymbol<Header>) -> Result<usize, String> {
        let name = symbol.name().map_err(text)?;
        if symbol.is_undefined() {
            let import = imports().iter().position(|&(import, _)| import == name);
            return import
                .map(|index| self.stubs + index * STUB_BYTES)
                .ok_or_else(|| format!("it imports {name}, which the runtime does not provide"));
        }
        let start = symbol.section_index().and_then(|index| self.sections.get(&index));
        start
            .and_then(|start| start.checked_add(symbol.address() as usize))
            .filter(|&offset| offset <= self.size)
            .ok_or_else(|| format!("symbol {name:?} lies outside the loaded sections"))
    }
}

/// Whether a section is code or constants, or `None` if it is not loaded.
fn is_executable(section: &ElfSection<Header>, page: usize) -> Result<Option<bool>, String> {
    let name = section.name().map_err(text)?;
    let SectionFlags::Elf { sh_flags, .. } = section.flags() else { return Ok(None) };
    // Nothing unwinds through a kernel.
    if !sh_flags.contains(elf::SHF_ALLOC) || name == ".eh_frame" {
        return Ok(None);
    }
    if sh_flags.contains(elf::SHF_WRITE) && section.size() > 0 && !name.starts_with(".data.rel.ro") {
        return Err(format!("section {name} is writable"));
    }
    if section.size() > MAX_SECTION_BYTES || section.align() > page as u64 {
        return Err(format!("section {name} is too large or too strictly aligned"));
    }
    Ok(Some(sh_flags.contains(elf::SHF_EXECINSTR)))
}

fn text(error: object::Error) -> String {
    error.to_string()
}
