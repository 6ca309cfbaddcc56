//! A loaded kernel.

use std::fs::OpenOptions;
use std::io::Write;

use oarlock_abi::KernelInfo;

use crate::Error;
use crate::cost::History;
use crate::count::Counter;
use crate::loader::Code;

/// A kernel's code in memory. Any number of threads may launch it at once.
pub struct Kernel {
    pub(crate) code: Code,
    pub(crate) info: KernelInfo,
    pub(crate) history: History,
    pub(crate) counter: Counter,
}

impl Kernel {
    pub fn load(object: &[u8], info: KernelInfo) -> Result<Kernel, Error> {
        let kernel =
            Kernel { code: Code::load(object)?, info, history: History::default(), counter: Counter::default() };
        // `perf` sets the second variable for the command that it runs.
        let asked = std::env::var_os("OARLOCK_PERF_MAP").filter(|value| !value.is_empty()).map(|value| value != "0");
        if asked.unwrap_or_else(|| std::env::var_os("PERF_BUILDID_DIR").is_some()) {
            kernel.add_to_perf_map()?;
        }
        Ok(kernel)
    }

    pub fn info(&self) -> &KernelInfo {
        &self.info
    }

    /// Names the code in the file where `perf` looks up addresses that belong to no binary.
    fn add_to_perf_map(&self) -> Result<(), Error> {
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let line = format!("{:x} {:x} {}\n", self.code.text.start, self.code.text.len(), self.info.name);
        let file = OpenOptions::new().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .map_err(|error| Error::System(format!("OARLOCK_PERF_MAP: cannot write {path}: {error}")))
    }
}
