//! What a call of an op needs from PyTorch: its tensors' memory, its stream and its allocator.

use std::cell::{Cell, RefCell};

use oarlock_runtime::{Allocator, DType, DeviceId, Error, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyTuple, PyType};

use crate::dlpack::Exchange;
use crate::source::carry;

pub struct Torch {
    module: Py<PyModule>,
    /// Subclasses may answer differently, so only these are read through `exchange`.
    plain_classes: [Py<PyType>; 2],
    exchange: Option<Exchange>,
    empty_like: Py<PyAny>,
    /// `dtype=torch.uint8`.
    as_bytes: Py<PyDict>,
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&Torch> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            let tensor = module.getattr("Tensor")?.cast_into::<PyType>()?;
            let parameter = module.getattr("nn")?.getattr("Parameter")?.cast_into::<PyType>()?;
            Ok(Torch {
                exchange: Exchange::of(&tensor),
                plain_classes: [tensor.unbind(), parameter.unbind()],
                empty_like: module.getattr("empty_like")?.unbind(),
                as_bytes: [("dtype", module.getattr("uint8")?)].into_py_dict(py)?.unbind(),
                module: module.unbind(),
            })
        })
    }

    pub fn is_plain(&self, tensor: &Bound<PyAny>) -> bool {
        self.plain_classes.iter().any(|class| class.as_ptr() == tensor.get_type_ptr().cast())
    }

    /// The table that may read this very tensor.
    pub fn exchange_for(&self, tensor: &Bound<PyAny>) -> Option<Exchange> {
        self.exchange.filter(|_| self.is_plain(tensor))
    }

    pub fn device(&self, tensor: &Bound<PyAny>) -> PyResult<DeviceId> {
        let py = tensor.py();
        if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            return Ok(DeviceId::Cpu);
        }
        if !tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
            let device = tensor.getattr("device")?;
            return Err(PyValueError::new_err(format!("it is on {device}, but ops run on the CPU, CUDA and ROCm")));
        }
        let index = tensor.call_method0(intern!(py, "get_device"))?.extract()?;
        // PyTorch for ROCm calls its devices CUDA too.
        let is_cuda = self.module.bind(py).getattr(intern!(py, "version"))?.getattr(intern!(py, "hip"))?.is_none();
        Ok(if is_cuda { DeviceId::Cuda(index) } else { DeviceId::Hip(index) })
    }

    pub fn stream(&self, py: Python, device: DeviceId) -> PyResult<u64> {
        let (DeviceId::Cuda(index) | DeviceId::Hip(index)) = device else { return Ok(0) };
        // What Triton and Inductor call; `torch.cuda.current_stream` takes microseconds to wrap it.
        let native = self.module.bind(py).getattr(intern!(py, "_C"))?;
        native.call_method1(intern!(py, "_cuda_getCurrentRawStream"), (index,))?.extract()
    }

    /// A dense tensor on the device of `like`, which `layout` describes.
    pub fn empty<'py>(
        &self,
        (like, layout): (&Bound<'py, PyAny>, &Tensor),
        dtype: DType,
        shape: &[i64],
        is_channels_last: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = like.py();
        let has_format = if is_channels_last { layout.is_channels_last() } else { layout.is_row_major() };
        // PyTorch parses no sizes for this one. It would copy the odd strides that a size of 1 allows.
        if has_format && (dtype, shape) == (layout.dtype, layout.shape) && shape.iter().all(|&size| size > 1) {
            return self.empty_like.bind(py).call1((like,));
        }
        let keywords = match dtype == layout.dtype {
            true => None,
            false => Some([(intern!(py, "dtype"), self.module.bind(py).getattr(dtype.name())?)].into_py_dict(py)?),
        };
        let sizes = PyTuple::new(py, shape)?;
        if !is_channels_last {
            return like.call_method(intern!(py, "new_empty"), (sizes,), keywords.as_ref());
        }
        let stride =
            |axis: usize| if axis == 1 { 1 } else { shape[1] * shape[(axis + 1).max(2)..].iter().product::<i64>() };
        let strides = PyTuple::new(py, (0..shape.len()).map(stride))?;
        like.call_method(intern!(py, "new_empty_strided"), (sizes, strides), keywords.as_ref())
    }
}

/// Sharding frees a parameter's storage between uses, and leaves its shape as it was.
pub fn check_storage(tensor: &Bound<PyAny>, layout: &Tensor) -> PyResult<()> {
    let py = tensor.py();
    let Some(span) = layout.span().filter(|span| !span.is_empty()) else { return Ok(()) };
    let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
    let bytes: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
    let offset: u64 = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
    let needed = offset * layout.dtype.bytes() + (span.end - span.start);
    if needed <= bytes {
        return Ok(());
    }
    Err(PyValueError::new_err(format!(
        "its elements reach {needed} bytes into a storage of {bytes}; if it is sharded or offloaded, gather it first"
    )))
}

/// PyTorch's caching allocator, on the current stream of one tensor's device.
pub struct CachingAllocator {
    like: Py<PyAny>,
    /// An address and a size. It is taken before the GIL is released, since waiting for that again can be slow.
    reserved: Cell<(u64, u64)>,
    /// Each with its address. The first is the reserved one, and is dropped last.
    blocks: RefCell<Vec<(u64, Py<PyAny>)>>,
}

impl CachingAllocator {
    pub fn new(like: &Bound<PyAny>, reserve: u64) -> PyResult<CachingAllocator> {
        let allocator =
            CachingAllocator { like: like.clone().unbind(), reserved: Cell::default(), blocks: RefCell::default() };
        if reserve > 0 {
            allocator.reserved.set((allocator.take(like.py(), reserve)?, reserve));
        }
        Ok(allocator)
    }

    fn take(&self, py: Python, bytes: u64) -> PyResult<u64> {
        let as_bytes = Torch::get(py)?.as_bytes.bind(py);
        let block = self.like.bind(py).call_method(intern!(py, "new_empty"), (bytes,), Some(as_bytes))?;
        let address = block.call_method0(intern!(py, "data_ptr"))?.extract()?;
        self.blocks.borrow_mut().push((address, block.unbind()));
        Ok(address)
    }
}

impl Allocator for CachingAllocator {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        match self.reserved.take() {
            (address, size) if bytes <= size => Ok(address),
            _ => Python::attach(|py| self.take(py, bytes).map_err(|exception| carry(Error::System, exception))),
        }
    }

    unsafe fn free(&self, address: u64, _: u64) {
        let position = self.blocks.borrow().iter().position(|block| block.0 == address);
        if let Some(position @ 1..) = position {
            let block = self.blocks.borrow_mut().remove(position);
            Python::attach(|_| drop(block));
        }
    }
}
