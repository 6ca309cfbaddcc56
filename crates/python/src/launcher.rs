//! The callable that Triton launches a kernel through.

use std::ops::Range;

use oarlock_abi::{Elem, KernelInfo, ParamInfo, Watch};
use oarlock_runtime::{Launch, should_stream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::errors::{self, guard, with_context};
use crate::kernel::Kernel;
use crate::pointer::Pointer;
use crate::{scalar, watch};

/// How one of the caller's arguments maps to the compiled kernel's parameters.
enum Slot {
    /// Compiled in.
    Constant,
    Value,
    Tuple(Vec<Slot>),
    /// A host tensor descriptor, with or without the flag that Triton 3.7 added.
    Descriptor {
        tf32_flag: bool,
    },
}

impl Slot {
    fn new(spec: &Bound<PyAny>) -> PyResult<Slot> {
        if let Ok(items) = spec.cast::<PyTuple>() {
            return Ok(Slot::Tuple(items.iter().map(|item| Slot::new(&item)).collect::<PyResult<_>>()?));
        }
        match spec.extract::<String>()?.as_str() {
            "constant" => Ok(Slot::Constant),
            "value" => Ok(Slot::Value),
            "descriptor" => Ok(Slot::Descriptor { tf32_flag: false }),
            "descriptor_with_tf32" => Ok(Slot::Descriptor { tf32_flag: true }),
            other => Err(errors::internal(format!("unknown kind of argument {other}"))),
        }
    }
}

#[pyclass(frozen, module = "oarlock._native")]
pub struct Launcher {
    slots: Vec<(String, Slot)>,
    cooperative: bool,
    config: String,
}

/// Triton passes the grid, the stream, the kernel, two kinds of metadata and two hooks ahead of the arguments.
const KERNEL: usize = 4;
const HOOK_METADATA: usize = 6;
const ENTER_HOOK: usize = 7;
const EXIT_HOOK: usize = 8;
const ARGUMENTS: usize = 9;

#[pymethods]
impl Launcher {
    #[new]
    fn new(slots: Vec<(String, Bound<PyAny>)>, cooperative: bool, config: String) -> PyResult<Launcher> {
        let slots = slots.into_iter().map(|(name, spec)| Ok((name, Slot::new(&spec)?))).collect::<PyResult<_>>()?;
        Ok(Launcher { slots, cooperative, config })
    }

    #[pyo3(signature = (*call))]
    fn __call__(&self, call: &Bound<PyTuple>) -> PyResult<()> {
        guard(|| self.launch(call))
    }
}

impl Launcher {
    fn launch(&self, call: &Bound<PyTuple>) -> PyResult<()> {
        let py = call.py();
        let handle = call.get_item(KERNEL)?.cast_into::<Kernel>()?;
        let (info, watch) = (handle.get().loaded.info(), watch::chosen().map_err(errors::from_runtime)?);
        let grid = grid(call)?;
        if call.len() != ARGUMENTS + self.slots.len() {
            let (wanted, given) = (self.slots.len(), call.len().saturating_sub(ARGUMENTS));
            return Err(PyTypeError::new_err(format!("{} takes {wanted} arguments, but was given {given}", info.name)));
        }
        let mut arguments = Arguments::new(info, watch != Watch::Nothing);
        for ((name, slot), value) in self.slots.iter().zip(call.iter().skip(ARGUMENTS)) {
            let context = |error| with_context(py, error, &format!("argument {name} of {}", info.name));
            arguments.add(slot, &value).map_err(context)?;
        }
        let kernel = handle.get().variant(py, !(info.assumes_disjoint && arguments.may_alias()), watch)?;
        let launch = Launch {
            arguments: &arguments.words,
            storages: arguments.storages.as_deref().unwrap_or_default(),
            marks: &[],
            grid,
            streaming: arguments.streams(),
            cooperative: self.cooperative,
            config: &self.config,
            tensor_bytes: if oarlock_trace::is_recording() { arguments.tensor_bytes() } else { 0 },
        };
        run_hook(call, ENTER_HOOK)?;
        // SAFETY: the compiler made the object for this CPU, and `call` keeps the tensors alive. As on a GPU,
        // it is for the kernel's author to stay inside them.
        let outcome = py.detach(|| unsafe { kernel.launch(&launch) });
        run_hook(call, EXIT_HOOK)?;
        outcome.map_err(errors::from_runtime)
    }
}

fn grid(call: &Bound<PyTuple>) -> PyResult<[u32; 3]> {
    let size = |axis| {
        let number: PyResult<i64> = scalar::number(&call.get_item(axis)?).and_then(|size| size.extract());
        let number = number.map_err(|error| with_context(call.py(), error, "the grid"))?;
        u32::try_from(number)
            .map_err(|_| PyValueError::new_err(format!("the grid's sizes must be from 0 to 2^31 - 1, not {number}")))
    };
    Ok([size(0)?, size(1)?, size(2)?])
}

fn run_hook(call: &Bound<PyTuple>, index: usize) -> PyResult<()> {
    let hook = call.get_item(index)?;
    // The hook is usually an empty `HookChain`, which takes longer to call than to look into.
    if hook.is_none() || hook.getattr(intern!(call.py(), "calls")).and_then(|calls| calls.is_empty()).unwrap_or(false) {
        return Ok(());
    }
    hook.call1((call.get_item(HOOK_METADATA)?,)).map(drop)
}

/// A launch's arguments, flattened to the kernel's parameters.
struct Arguments<'a, 'py> {
    info: &'a KernelInfo,
    words: Vec<u64>,
    /// For each parameter, if the launch is watched.
    storages: Option<Vec<Option<Range<u64>>>>,
    /// The pointers that the kernel reads or writes through.
    used: Vec<(&'a ParamInfo, Pointer<'py>)>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    fn new(info: &'a KernelInfo, is_watched: bool) -> Self {
        let storages = is_watched.then(|| vec![None; info.params.len()]);
        Arguments { info, words: Vec::with_capacity(info.params.len()), storages, used: Vec::with_capacity(8) }
    }

    fn add(&mut self, slot: &Slot, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let py = value.py();
        match slot {
            Slot::Constant => Ok(()),
            Slot::Value => self.add_value(value),
            Slot::Tuple(slots) => match value.cast::<PyTuple>() {
                Ok(items) if items.len() == slots.len() => {
                    slots.iter().zip(items).try_for_each(|(slot, item)| self.add(slot, &item))
                }
                _ => Err(PyTypeError::new_err(format!("expected a tuple of {} items", slots.len()))),
            },
            // The lowered descriptor comes first, then the shape and strides that the kernel itself sees.
            Slot::Descriptor { tf32_flag } => {
                self.add_value(&value.getattr(intern!(py, "base"))?)?;
                self.add_shape_and_strides(value)?;
                self.add_value(
                    &value.getattr(intern!(py, "padding"))?.rich_compare("nan", pyo3::basic::CompareOp::Eq)?,
                )?;
                if *tf32_flag {
                    self.add_value(&value.getattr(intern!(py, "round_f32_to_tf32"))?)?;
                }
                self.add_shape_and_strides(value)
            }
        }
    }

    fn add_shape_and_strides(&mut self, descriptor: &Bound<'py, PyAny>) -> PyResult<()> {
        for field in [intern!(descriptor.py(), "shape"), intern!(descriptor.py(), "strides")] {
            descriptor.getattr(field)?.try_iter()?.try_for_each(|item| self.add_value(&item?))?;
        }
        Ok(())
    }

    fn add_value(&mut self, value: &Bound<'py, PyAny>) -> PyResult<()> {
        let param = self.info.params.get(self.words.len());
        let param = param.ok_or_else(|| PyTypeError::new_err("the compiled kernel has no parameter left for it"))?;
        if param.elem != Elem::Ptr {
            self.words.push(scalar::word(value, param.elem)?);
            return Ok(());
        }
        let pointer = Pointer::new(value)?;
        if param.written && pointer.read_only {
            return Err(PyValueError::new_err("the array is read-only, but the kernel writes to it"));
        }
        if let Some(storages) = &mut self.storages {
            storages[self.words.len()] = pointer.storage.clone();
        }
        self.words.push(pointer.address);
        if param.read || param.written {
            pointer.check_storage()?;
            self.used.push((param, pointer));
        }
        Ok(())
    }

    fn written(&self) -> impl Iterator<Item = &Pointer<'py>> {
        self.used.iter().filter(|(param, _)| param.written).map(|(_, pointer)| pointer)
    }

    fn may_alias(&self) -> bool {
        self.written().any(|written| {
            self.used.iter().any(|(_, other)| !std::ptr::eq(written, other) && written.may_overlap(other))
        })
    }

    fn tensor_bytes(&self) -> u64 {
        let passes = |param: &ParamInfo| u64::from(param.read) + u64::from(param.written);
        let bytes = |(param, pointer): &(&ParamInfo, Pointer)| {
            pointer.storage.as_ref().map(|_| passes(param) * pointer.tensor_bytes())
        };
        self.used.iter().map(bytes).sum::<Option<u64>>().unwrap_or(0)
    }

    fn streams(&self) -> bool {
        let exceeds = |bytes: fn(&Pointer<'py>) -> u64| {
            should_stream(self.written().map(bytes).sum(), self.used.iter().map(|(_, pointer)| bytes(pointer)).sum())
        };
        // A storage's size is at hand, but may be far more than the tensor's.
        exceeds(Pointer::storage_bytes) && exceeds(Pointer::tensor_bytes)
    }
}
