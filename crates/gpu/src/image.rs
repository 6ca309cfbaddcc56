//! Reads what a cubin or an hsaco says about itself. Both are ELF files.

use object::elf::{EM_AMDGPU, EM_CUDA, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, ReadRef};
use serde::Deserialize;

use crate::{Target, Version};

type Header = FileHeader64<LE>;

#[derive(Debug)]
pub struct Image {
    /// `None` for an AMD processor that is newer than this file.
    pub target: Option<Target>,
    /// The CUDA version of the ptxas that made a cubin.
    pub toolkit: Option<Version>,
    /// The kind of file and its version, for messages.
    pub format: String,
    /// The bytes of each of the kernel's parameters.
    pub parameters: Vec<u32>,
}

impl Image {
    pub fn read(bytes: &[u8], kernel: &str) -> Result<Image, String> {
        let damaged = |error| format!("it is no whole ELF file: {error}");
        let header = Header::parse(bytes).map_err(damaged)?;
        let sections = header.sections(LE, bytes).map_err(damaged)?;
        // The driver is not told the length, and would read past the end.
        header.program_headers(LE, bytes).map_err(damaged)?;
        sections.iter().try_for_each(|section| section.data(LE, bytes).map(drop)).map_err(damaged)?;
        let (abi, flags) = (header.e_ident.abi_version, header.e_flags(LE).0);
        match header.e_machine(LE) {
            EM_CUDA => cubin(bytes, &sections, abi, flags, kernel),
            EM_AMDGPU => hsaco(bytes, &sections, abi, flags, kernel),
            _ => Err("it is neither a cubin nor an hsaco".into()),
        }
    }
}

fn cubin(bytes: &[u8], sections: &SectionTable<Header>, abi: u8, flags: u32, kernel: &str) -> Result<Image, String> {
    const HAS_PAYLOAD: u8 = 4;
    const KPARAM_INFO: u8 = 0x17;
    const CUDA_API_VERSION: u8 = 0x37;

    let section = sections.section_by_name(LE, format!(".nv.info.{kernel}").as_bytes());
    let mut records = section.and_then(|(_, section)| section.data(LE, bytes).ok()).ok_or("it has no such kernel")?;
    let (mut toolkit, mut parameters) = (None, Vec::new());
    while let [format, attribute, low, high, rest @ ..] = records {
        let length = if *format == HAS_PAYLOAD { u16::from_le_bytes([*low, *high]).into() } else { 0 };
        let (payload, rest) = rest.split_at_checked(length).ok_or("its attributes are cut short")?;
        let word = |at| payload.read_at::<object::U32<LE>>(at).map(|word| word.get(LE)).ok();
        match (*attribute, word(0), word(4), word(8)) {
            (CUDA_API_VERSION, Some(version), ..) => toolkit = Some(Version(version / 10, version % 10)),
            (KPARAM_INFO, _, Some(place), Some(kind)) => parameters.push((place & 0xffff, kind >> 18)),
            _ => {}
        }
        records = rest;
    }
    parameters.sort_unstable();
    Ok(Image {
        target: Some(Target::Cuda(if abi < 8 { flags } else { flags >> 8 } & 0xff)),
        toolkit,
        format: toolkit.map_or("a cubin".into(), |toolkit| format!("a cubin of CUDA {toolkit}")),
        parameters: parameters.into_iter().map(|(_, bytes)| bytes).collect(),
    })
}

#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<KernelMetadata>,
    #[serde(rename = "amdhsa.target")]
    target: Option<String>,
}

#[derive(Deserialize)]
struct KernelMetadata {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".size")]
    bytes: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

fn hsaco(bytes: &[u8], sections: &SectionTable<Header>, abi: u8, flags: u32, kernel: &str) -> Result<Image, String> {
    const METADATA: u32 = 32;

    let notes = sections.iter().filter_map(|section| section.notes(LE, bytes).ok().flatten()).flatten();
    let note = notes.flatten().find(|note| note.name() == b"AMDGPU" && note.n_type(LE).0 == METADATA);
    let metadata: Metadata = rmp_serde::from_slice(note.ok_or("it has no metadata")?.desc())
        .map_err(|error| format!("its metadata is damaged: {error}"))?;
    let arguments = &metadata.kernels.iter().find(|it| it.name == kernel).ok_or("it has no such kernel")?.arguments;
    // HIP goes by the flags. The note serves for the processors that are not listed here.
    let processor = match flags & 0xff {
        0x30 => Some("gfx908"),
        0x3f => Some("gfx90a"),
        0x4c => Some("gfx942"),
        0x4f => Some("gfx950"),
        _ => metadata.target.as_deref().and_then(|triple| triple[triple.find("gfx")?..].split(':').next()),
    };
    Ok(Image {
        target: processor.map(|name| Target::Hip(name.into())),
        toolkit: None,
        format: format!("an hsaco of code object version {}", u32::from(abi) + 2),
        parameters: arguments.iter().filter(|it| !it.kind.starts_with("hidden_")).map(|it| it.bytes).collect(),
    })
}
