//! Finds the memory behind a pointer argument, without importing any framework.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{Py, intern};

use crate::array::Array;

pub struct Pointer<'py> {
    pub address: u64,
    /// The allocation that the address lies in, where that is known. A kernel may reach all of it.
    pub storage: Option<Range<u64>>,
    pub read_only: bool,
    owner: Bound<'py, PyAny>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Torch,
    /// Asking a tensor for its place is slow, and needless in a Paddle that has no other device.
    Paddle {
        has_devices: bool,
    },
    NumPy,
    /// Oarlock's own array on a GPU.
    DeviceArray,
    /// Another library's array, through DLPack.
    Imported,
    /// Triton's `TensorWrapper`.
    Wrapper,
    Integer,
    /// Anything else with a `data_ptr` method.
    Foreign,
}

impl<'py> Pointer<'py> {
    pub fn new(value: &Bound<'py, PyAny>) -> PyResult<Pointer<'py>> {
        let py = value.py();
        let word = |of: &Bound<PyAny>, method| of.call_method0(method)?.extract::<u64>();
        let data_ptr = intern!(py, "data_ptr");
        let (mut read_only, class) = (false, kind(value)?);
        let (address, storage) = match class {
            Kind::Torch => {
                if !value.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
                    return Err(wrong_device(&value.getattr("device")?));
                }
                let storage = value.call_method0(intern!(py, "untyped_storage"))?;
                let start = word(&storage, data_ptr)?;
                (word(value, data_ptr)?, Some(start..start + word(&storage, intern!(py, "nbytes"))?))
            }
            Kind::Paddle { has_devices } => {
                if has_devices
                    && let place = value.getattr(intern!(py, "place"))?
                    && !place.call_method0(intern!(py, "is_cpu_place"))?.is_truthy()?
                {
                    return Err(wrong_device(&place));
                }
                match value.call_method0(data_ptr)?.extract::<Option<u64>>()? {
                    None | Some(0) => (0, Some(0..0)),
                    Some(address) => {
                        let start = address - word(value, intern!(py, "_offset"))?;
                        (address, Some(start..start + word(value, intern!(py, "_holder_size"))?))
                    }
                }
            }
            Kind::NumPy => {
                let array = Array::new(value)?;
                read_only = !array.is_writeable();
                let mut storage = array.bytes();
                let mut base = value.getattr(intern!(py, "base"))?;
                while !base.is_none() && kind(&base)? == Kind::NumPy {
                    let bytes = Array::new(&base)?.bytes();
                    storage = storage.start.min(bytes.start)..storage.end.max(bytes.end);
                    base = base.getattr(intern!(py, "base"))?;
                }
                (array.address(), Some(storage))
            }
            Kind::DeviceArray => return Err(wrong_device(&value.getattr("place")?)),
            Kind::Wrapper => return Pointer::new(&value.getattr(intern!(py, "base"))?),
            Kind::Integer => (value.extract()?, None),
            Kind::Foreign if value.is_none() => (0, Some(0..0)),
            Kind::Foreign if !value.hasattr(data_ptr)? => {
                return Err(PyTypeError::new_err(format!("expected a tensor, not {}", value.get_type().name()?)));
            }
            Kind::Foreign | Kind::Imported => {
                if let Some(device) = value.getattr_opt(intern!(py, "device"))?
                    && !device.is_none()
                    && !device.str()?.to_cow()?.to_lowercase().contains("cpu")
                {
                    return Err(wrong_device(&device));
                }
                (word(value, data_ptr)?, None)
            }
        };
        Ok(Pointer { address, storage, read_only, owner: value.clone(), kind: class })
    }

    /// Refuses a tensor whose elements are not all in its storage. FSDP frees storage, and a fake tensor has none.
    pub fn check_storage(&self) -> PyResult<()> {
        let (Some(storage), Some(needed)) = (&self.storage, self.extent()?) else { return Ok(()) };
        let held = if storage.start == 0 { 0 } else { storage.end.saturating_sub(self.address) };
        if needed <= held {
            return Ok(());
        }
        Err(PyValueError::new_err(match held {
            0 => "the tensor has a shape but no memory: its storage was freed, as FSDP does between uses, or it is \
                  fake or not yet initialised; pass one that holds its data"
                .into(),
            _ => format!("the tensor's shape and strides span {needed} bytes, but its storage has only {held} for it"),
        }))
    }

    /// The bytes from the tensor's first element to past its last, where they may be more than its storage has.
    fn extent(&self) -> PyResult<Option<u64>> {
        let (tensor, py) = (&self.owner, self.owner.py());
        let shape = || tensor.getattr(intern!(py, "shape"))?.extract::<Vec<u64>>();
        Ok(Some(match self.kind {
            // Paddle's `data_ptr` checks the size of any storage that there is. Without one, `element_size` crashes.
            Kind::Paddle { .. } if self.address == 0 => u64::from(!shape()?.contains(&0)),
            Kind::Torch if tensor.call_method0(intern!(py, "is_contiguous"))?.is_truthy()? => {
                tensor.getattr(intern!(py, "nbytes"))?.extract()?
            }
            Kind::Torch => {
                let strides: Vec<u64> = tensor.call_method0(intern!(py, "stride"))?.extract()?;
                let steps = shape()?.into_iter().zip(strides).map(|(size, stride)| Some(size.checked_sub(1)? * stride));
                let element: u64 = tensor.call_method0(intern!(py, "element_size"))?.extract()?;
                steps.sum::<Option<u64>>().map_or(0, |last| last + 1) * element
            }
            _ => return Ok(None),
        }))
    }

    pub fn storage_bytes(&self) -> u64 {
        self.storage.as_ref().map_or(0, |storage| storage.end - storage.start)
    }

    /// The size of the tensor itself, which may be a small view of its storage. This is the slower question.
    pub fn tensor_bytes(&self) -> u64 {
        let number = |name| self.owner.getattr(name)?.extract::<u64>();
        let paddle_bytes = |_| {
            let shape: Vec<u64> = self.owner.getattr("shape")?.extract()?;
            PyResult::Ok(shape.iter().product::<u64>() * number("itemsize")?)
        };
        let bytes = number("nbytes").or_else(paddle_bytes);
        bytes.unwrap_or(0).min(self.storage_bytes())
    }

    pub fn may_overlap(&self, other: &Pointer) -> bool {
        match (&self.storage, &other.storage) {
            (Some(a), Some(b)) => a.start.max(b.start) < a.end.min(b.end),
            _ => true,
        }
    }
}

fn wrong_device(device: &Bound<PyAny>) -> PyErr {
    PyValueError::new_err(format!("the tensor is on {device}, but the kernel runs on the CPU; move it there first"))
}

pub fn kind(value: &Bound<PyAny>) -> PyResult<Kind> {
    /// Holding the types keeps their addresses from being reused.
    static KNOWN: Mutex<Vec<(Py<PyType>, Kind)>> = Mutex::new(Vec::new());
    const MAX_KNOWN: usize = 64;
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let class = value.get_type();
    if let Some(&(_, kind)) = known().iter().find(|(known, _)| class.is(known)) {
        return Ok(kind);
    }
    let mut kind = Kind::Foreign;
    for ancestor in class.mro() {
        kind = match &*ancestor.cast::<PyType>()?.fully_qualified_name()?.to_cow()? {
            "torch.Tensor" => Kind::Torch,
            "paddle.Tensor" => Kind::Paddle { has_devices: paddle_has_devices(value.py()).unwrap_or(true) },
            "numpy.ndarray" => Kind::NumPy,
            "triton.runtime.jit.TensorWrapper" => Kind::Wrapper,
            "oarlock._gpu.array.DeviceArray" => Kind::DeviceArray,
            "oarlock._native.Imported" => Kind::Imported,
            "int" => Kind::Integer,
            _ => kind,
        };
    }
    let mut known = known();
    if known.len() < MAX_KNOWN {
        known.push((class.unbind(), kind));
    }
    Ok(kind)
}

fn paddle_has_devices(py: Python) -> PyResult<bool> {
    let device = py.import("paddle.device")?;
    // ROCm builds answer to the first.
    for query in ["is_compiled_with_cuda", "is_compiled_with_xpu", "get_all_custom_device_type"] {
        if device.call_method0(query)?.is_truthy()? {
            return Ok(true);
        }
    }
    Ok(false)
}
