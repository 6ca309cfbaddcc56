//! Compiles and runs a case, and compares memory with the interpreter's.

use std::fmt;

use oarlock_abi::{Level, Watch};
use oarlock_compiler::{Options, compile_tile};
use oarlock_runtime::{Kernel, Launch, host_level};

use crate::case::{Argument, Buffer, Case};
use crate::isolate::isolate;
use crate::oracle::Trace;
use crate::pages::{Guard, Pages};

#[derive(Clone, Copy)]
pub struct Target {
    level: Level,
    machine: Level,
}

impl Target {
    /// Each level that this machine runs, and the AVX-512 and NEON shapes on a machine that lacks them.
    pub fn all() -> Vec<Target> {
        let host = host_level();
        let native = |level| Target { level, machine: level };
        if host == Level::Neon {
            return Level::ALL.map(|level| Target { level, machine: host }).into();
        }
        let lower = if host == Level::Baseline { host } else { Level::Avx2 };
        let foreign = [Level::Avx512, Level::Avx512Bf16, Level::Neon].map(|level| Target { level, machine: lower });
        Level::ALL.into_iter().take_while(|&level| level != host).chain([host]).map(native).chain(foreign).collect()
    }

    pub fn is_native(&self) -> bool {
        self.level == self.machine
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_native() { self.level.fmt(f) } else { write!(f, "{} as {}", self.level, self.machine) }
    }
}

pub fn check(case: &Case, trace: &Trace, Target { level, machine }: Target) -> Result<(), String> {
    isolate(|stage| {
        stage("compiling");
        let watch = match case.checked {
            false => Watch::Nothing,
            // Finding races takes a shadow as large as the buffers.
            true if trace.widest_span() > 1 << 24 => Watch::Bounds,
            true => Watch::BoundsAndRaces,
        };
        let (assume_disjoint, contract) = (!case.aliased, case.contract);
        let options = Options { level, machine, assume_disjoint, contract, watch, dump: false };
        let compiled = compile_tile(&case.function, &options).map_err(|error| error.message)?;
        let kernel = Kernel::load(&compiled.object, compiled.info).map_err(|error| error.to_string())?;
        for guard in [Guard::After, Guard::Before] {
            stage("running");
            let mut memory: Vec<Pages> =
                trace.0.iter().map(|(buffer, cells)| Pages::new(*buffer, cells, guard)).collect();
            let pages = |buffer: Buffer| &memory[memory.partition_point(|pages| pages.buffer < buffer)];
            let storage = |argument: &Argument| match *argument {
                // Offsets wrap on purpose, which checked mode reports where the storage also holds the true one.
                Argument::Pointer(buffer, _) => {
                    Some(pages(buffer).storage.clone()).filter(|it| it.end - it.start < 1 << 32)
                }
                Argument::Scalar(_) => None,
            };
            let arguments = &case.words(|buffer| pages(buffer).origin as u64);
            let storages = &case.arguments.iter().map(storage).collect::<Vec<_>>();
            let launch =
                Launch { arguments, storages, grid: case.grid, streaming: case.streaming, ..Launch::default() };
            // SAFETY: every element that the interpreter touched is mapped, and a stray access harms only this child.
            unsafe { kernel.launch(&launch) }.map_err(|error| error.to_string())?;
            stage("comparing");
            memory.iter_mut().try_for_each(Pages::compare)?;
        }
        Ok(())
    })
}
