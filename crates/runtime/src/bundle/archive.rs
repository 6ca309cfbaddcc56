//! The container: a ZIP archive whose comment holds the format's version and a checksum of the whole file.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read, Write};

use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub const FORMAT: u32 = 2;
const MAGIC: &str = "oarlock-bundle ";
const DIGEST_DIGITS: usize = 64;

pub type Files = BTreeMap<String, Vec<u8>>;

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The same files give the same bytes.
pub fn pack(files: &Files) -> io::Result<Vec<u8>> {
    let mut writer = ZipWriter::new(Cursor::new(vec![]));
    for (name, bytes) in files {
        writer.start_file(name, SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored))?;
        writer.write_all(bytes)?;
    }
    writer.set_comment(format!("{MAGIC}{FORMAT} {}", "0".repeat(DIGEST_DIGITS)))?;
    let mut bytes = writer.finish()?.into_inner();
    bytes.truncate(bytes.len() - DIGEST_DIGITS);
    bytes.extend(digest(&bytes).bytes());
    Ok(bytes)
}

/// Returns the files, the format and the checksum. An error continues "the file ...".
pub fn unpack(bytes: &[u8]) -> Result<(Files, u32, String), String> {
    let (sealed, checksum) = bytes.split_at(bytes.len().saturating_sub(DIGEST_DIGITS));
    let tail = String::from_utf8_lossy(&sealed[sealed.len().saturating_sub(MAGIC.len() + 11)..]);
    let format = match tail.rsplit_once(MAGIC).and_then(|(_, format)| format.strip_suffix(' ')?.parse::<u32>().ok()) {
        None if has_our_first_file(bytes) => return Err("is truncated, or damaged at its end".into()),
        None if bytes.is_empty() => return Err("is empty".into()),
        None => return Err("is not an Oarlock bundle".into()),
        Some(format) if format > FORMAT => {
            return Err(format!("has format {format}, but this Oarlock reads up to {FORMAT}; upgrade it"));
        }
        Some(format) => format,
    };
    let actual = digest(sealed);
    if actual.as_bytes() != checksum {
        return Err("was altered or damaged: its checksum does not match".into());
    }
    Ok((read_files(bytes).map_err(|error| format!("is malformed: {error}"))?, format, actual))
}

fn has_our_first_file(bytes: &[u8]) -> bool {
    const NAME_OFFSET: usize = 30;
    let name = bytes.get(NAME_OFFSET..).unwrap_or_default();
    bytes.starts_with(b"PK") && name.iter().zip(super::MANIFEST.as_bytes()).all(|(a, b)| a == b)
}

fn read_files(bytes: &[u8]) -> io::Result<Files> {
    let mut archive = ZipArchive::new(Cursor::new(bytes))?;
    // Entries that overlap could otherwise claim any amount of memory.
    let (mut files, mut room) = (Files::new(), bytes.len() as u64);
    for index in 0..archive.len() {
        let mut file = archive.by_index(index)?;
        let mut contents = vec![];
        room -= (&mut file).take(room).read_to_end(&mut contents)? as u64;
        files.insert(String::from_utf8_lossy(file.name_raw()).into(), contents);
    }
    Ok(files)
}
