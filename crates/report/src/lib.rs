//! Turns a recording into a Chrome trace, a table and a page.

mod chrome;
mod diff;
mod gpu;
mod names;
mod page;
mod replay;
mod rows;
mod summary;
mod symbols;
mod table;
mod trace;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use trace::Trace;

impl Trace {
    /// Reads a Chrome trace that Oarlock wrote, or a spool.
    pub fn read(path: &Path) -> io::Result<Trace> {
        const SPOOL: &[u8] = b"oarlock-spool-";
        let (mut file, mut bytes) = (File::open(path)?, vec![]);
        (&mut file).take(SPOOL.len() as u64).read_to_end(&mut bytes)?;
        if bytes == SPOOL {
            return replay::read(path);
        }
        file.read_to_end(&mut bytes)?;
        chrome::read(&bytes).map_err(|problem| io::Error::new(io::ErrorKind::InvalidData, problem))
    }
}
