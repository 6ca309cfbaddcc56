//! The CPU as a device. All work has ended when its call returns.

use std::alloc::{self, Layout};
use std::time::{Duration, Instant};
use std::{fs, ptr};

use oarlock_abi::{KernelInfo, Level};

use super::{Allocator, Device, Program};
use crate::{Build, DeviceId, Error, Kernel, Launch, Tensor, host, num_threads};

const ALIGN: usize = 16;

pub struct Cpu {
    pub level: Level,
}

impl Allocator for Cpu {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        // SAFETY: the size is not 0.
        let memory = Layout::from_size_align(bytes as usize, ALIGN).map(|layout| unsafe { alloc::alloc(layout) });
        let address = memory.ok().filter(|memory| !memory.is_null()).map(|memory| memory as u64);
        address.ok_or_else(|| Error::System(format!("out of memory for {bytes} bytes of temporaries")))
    }

    unsafe fn free(&self, address: u64, bytes: u64) {
        // SAFETY: `allocate` made the same layout.
        unsafe { alloc::dealloc(address as *mut u8, Layout::from_size_align_unchecked(bytes as usize, ALIGN)) }
    }
}

impl Device for Cpu {
    fn id(&self) -> DeviceId {
        DeviceId::Cpu
    }

    fn load(&self, build: &Build) -> Result<Box<dyn Program>, Error> {
        let info = serde_json::from_str(&build.info).map_err(|error| Error::Object(error.to_string()))?;
        Ok(Box::new(Kernel::load(&build.object, info)?))
    }

    unsafe fn zero(&self, address: u64, bytes: u64) -> Result<(), Error> {
        // SAFETY: the caller vouches for the bytes.
        unsafe { ptr::write_bytes(address as *mut u8, 0, bytes as usize) };
        Ok(())
    }

    unsafe fn copy(&self, to: &Tensor, from: &Tensor) -> Result<(), Error> {
        let element = to.dtype.bytes() as i64;
        let step = |tensor: &Tensor, axis| tensor.stride(axis).unwrap_or(0).wrapping_mul(element) as isize;
        let axes = to.shape.iter().enumerate().filter(|&(_, &size)| size != 1);
        let mut axes: Vec<Axis> = axes
            .map(|(axis, &size)| Axis { size: size as isize, to: step(to, axis), from: step(from, axis) })
            .collect();
        let mut run = element as isize;
        while let Some(axis) = axes.pop_if(|axis| (axis.to, axis.from) == (run, run)) {
            run *= axis.size;
        }
        if !to.is_empty() {
            // SAFETY: the caller vouches for every element.
            unsafe { copy_runs(&axes, run as usize, to.address as *mut u8, from.address as *const u8) };
        }
        Ok(())
    }

    fn model(&self) -> Result<String, Error> {
        let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name| info.lines().find(|line| line.starts_with(name))?.split_once(':').map(|(_, it)| it.trim());
        // AArch64 has only a part number.
        let name = field("model name").or_else(|| field("CPU part")).unwrap_or("unknown CPU");
        let cache = host::last_level_cache_bytes() >> 10;
        Ok(format!("{name}, {cache} KiB, {}, {} threads", self.level, num_threads()?))
    }

    fn setting(&self) -> Result<u64, Error> {
        Ok(num_threads()? as u64)
    }

    fn may_tune(&self) -> bool {
        true
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<Duration, Error> {
        let start = Instant::now();
        work().map(|()| start.elapsed())
    }
}

impl Program for Kernel {
    fn info(&self) -> Option<&KernelInfo> {
        Some(&self.info)
    }

    unsafe fn launch(&self, launch: &Launch, _stream: u64, _scratch: u64) -> Result<(), Error> {
        // SAFETY: the contracts are the same.
        unsafe { Kernel::launch(self, launch) }
    }
}

/// With its steps in bytes.
#[derive(Clone, Copy)]
struct Axis {
    size: isize,
    to: isize,
    from: isize,
}

/// # Safety
/// The `run` bytes at every index must be valid on both sides.
unsafe fn copy_runs(axes: &[Axis], run: usize, to: *mut u8, from: *const u8) {
    /// Each side is contiguous along another axis in a transposition, so blocks keep both in the cache.
    const BLOCK: isize = 32;
    let single = Axis { size: 1, to: 0, from: 0 };
    let (rows, columns) = match *axes {
        [] => (single, single),
        [columns] => (single, columns),
        [rows, columns] => (rows, columns),
        [outer, ref inner @ ..] => {
            for index in 0..outer.size {
                // SAFETY: the index is in range.
                unsafe { copy_runs(inner, run, to.offset(index * outer.to), from.offset(index * outer.from)) };
            }
            return;
        }
    };
    for first in (0..columns.size).step_by(BLOCK as usize) {
        for row in 0..rows.size {
            for column in first..columns.size.min(first + BLOCK) {
                // SAFETY: the indices are in range. Constant lengths become single moves.
                unsafe {
                    let to = to.offset(row * rows.to + column * columns.to);
                    let from = from.offset(row * rows.from + column * columns.from);
                    match run {
                        2 => ptr::copy_nonoverlapping(from, to, 2),
                        4 => ptr::copy_nonoverlapping(from, to, 4),
                        _ => ptr::copy_nonoverlapping(from, to, run),
                    }
                }
            }
        }
    }
}
