//! What a call of an op needs from PyTorch: its tensors' memory, its stream and its allocator.

use std::cell::{Cell, RefCell};

use oarlock_runtime::{Allocator, DType, DeviceId, Error, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyTuple, PyType};

use crate::builtin::Builtin;
use crate::dlpack::Exchange;
use crate::libtorch::{Handle, Libtorch};
use crate::source::carry;

pub struct Torch {
    module: Py<PyModule>,
    /// Subclasses may answer differently, so only these are read through `exchange` and `libtorch`.
    plain_classes: [Py<PyType>; 2],
    exchange: Option<Exchange>,
    pub libtorch: Option<Libtorch>,
    /// `torch._C`.
    native: Py<PyAny>,
    /// `None` in a build with no GPU support.
    current_gpu: Option<Builtin>,
    has_one_gpu: PyOnceLock<bool>,
    empty_on_cpu: Py<PyAny>,
    empty_on_gpu: Py<PyAny>,
    /// By [`DType`]. An earlier release lacks some.
    dtypes: [PyOnceLock<Py<PyAny>>; 32],
}

impl Torch {
    pub fn get(py: Python<'_>) -> PyResult<&Torch> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            let tensor = module.getattr("Tensor")?.cast_into::<PyType>()?;
            let parameter = module.getattr("nn")?.getattr("Parameter")?.cast_into::<PyType>()?;
            let native = module.getattr("_C")?;
            let inductors = native.getattr("_dynamo")?.getattr("guards")?;
            let empty_on_cpu = inductors.getattr("_empty_strided_cpu")?;
            // This is made behind the back of any mode that is active.
            let sample = empty_on_cpu.call1(((1,), (1,), module.getattr("float32")?))?;
            Ok(Torch {
                libtorch: Libtorch::find(&native, &sample),
                current_gpu: native.getattr_opt("_cuda_getDevice")?.map(Builtin::new),
                has_one_gpu: PyOnceLock::new(),
                exchange: Exchange::of(&tensor),
                plain_classes: [tensor.unbind(), parameter.unbind()],
                empty_on_cpu: empty_on_cpu.unbind(),
                empty_on_gpu: inductors.getattr("_empty_strided_cuda")?.unbind(),
                native: native.unbind(),
                dtypes: [const { PyOnceLock::new() }; _],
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

    fn handle<'a>(&'a self, tensor: &'a Bound<PyAny>) -> Option<Handle<'a>> {
        // SAFETY: the plain classes are tensors.
        self.libtorch.as_ref().filter(|_| self.is_plain(tensor)).and_then(|it| unsafe { it.handle(tensor) })
    }

    pub fn address(&self, tensor: &Bound<PyAny>) -> PyResult<u64> {
        let by_method = || tensor.call_method0(intern!(tensor.py(), "data_ptr"))?.extract();
        self.handle(tensor).and_then(Handle::address).map_or_else(by_method, Ok)
    }

    /// Whether it requires a gradient, and whether its memory holds its values negated.
    pub fn flags(&self, tensor: &Bound<PyAny>) -> PyResult<(bool, bool)> {
        if let Some(handle) = self.handle(tensor) {
            return Ok((handle.requires_grad(), handle.is_neg()));
        }
        let py = tensor.py();
        let requires_grad = tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?;
        Ok((requires_grad, tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()?))
    }

    pub fn stream(&self, py: Python, device: DeviceId) -> PyResult<u64> {
        let (DeviceId::Cuda(index) | DeviceId::Hip(index)) = device else { return Ok(0) };
        // What Triton and Inductor call; `torch.cuda.current_stream` takes microseconds to wrap it.
        self.native.bind(py).call_method1(intern!(py, "_cuda_getCurrentRawStream"), (index,))?.extract()
    }

    /// Sharding frees a parameter's storage between uses, and leaves its shape as it was.
    pub fn check_storage(&self, tensor: &Bound<PyAny>, layout: &Tensor) -> PyResult<()> {
        let Some(span) = layout.span().filter(|span| !span.is_empty()) else { return Ok(()) };
        let (bytes, offset) = match self.handle(tensor).and_then(Handle::storage) {
            Some(found) => found,
            None => {
                let py = tensor.py();
                let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
                (storage.len()? as u64, tensor.call_method0(intern!(py, "storage_offset"))?.extract()?)
            }
        };
        let needed = offset * layout.dtype.bytes() + (span.end - span.start);
        if needed <= bytes {
            return Ok(());
        }
        Err(PyValueError::new_err(format!(
            "its elements reach {needed} bytes into a storage of {bytes}; if it is sharded or offloaded, gather it first"
        )))
    }

    /// Allocates on `device`, which is that of `like`.
    pub fn factory<'a, 'py>(&'a self, like: &Bound<'py, PyAny>, device: DeviceId) -> PyResult<Factory<'a, 'py>> {
        let py = like.py();
        let direct = match device {
            _ if !self.is_plain(like) => None,
            DeviceId::Cuda(index) | DeviceId::Hip(index) => self.is_current(py, index)?.then_some(&self.empty_on_gpu),
            _ => Some(&self.empty_on_cpu),
        };
        Ok(Factory { torch: self, like: like.clone(), direct })
    }

    /// For a GPU that has a tensor, so that PyTorch has fixed its list of them.
    fn is_current(&self, py: Python, index: u32) -> PyResult<bool> {
        let Some(current) = &self.current_gpu else { return Ok(false) };
        let is_only = || PyResult::Ok(self.native.call_method0(py, "_cuda_getDeviceCount")?.extract::<u32>(py)? == 1);
        Ok(*self.has_one_gpu.get_or_try_init(py, is_only)? || current.call(py)?.extract::<u32>()? == index)
    }

    fn dtype<'py>(&self, py: Python<'py>, dtype: DType) -> PyResult<Bound<'py, PyAny>> {
        let cell = &self.dtypes[dtype as usize];
        Ok(cell.get_or_try_init(py, || self.module.getattr(py, dtype.name()))?.bind(py).clone())
    }
}

pub struct Factory<'a, 'py> {
    torch: &'a Torch,
    like: Bound<'py, PyAny>,
    /// Inductor's function, which skips the dispatcher and so takes a third of the time. It uses the current device.
    direct: Option<&'a Py<PyAny>>,
}

impl<'py> Factory<'_, 'py> {
    pub fn empty(&self, dtype: DType, shape: &[i64], strides: &[i64]) -> PyResult<Bound<'py, PyAny>> {
        let py = self.like.py();
        let (sizes, strides) = (PyTuple::new(py, shape)?, PyTuple::new(py, strides)?);
        let dtype = self.torch.dtype(py, dtype)?;
        match self.direct {
            Some(empty) => empty.bind(py).call1((sizes, strides, dtype)),
            None => self.like.call_method(
                "new_empty_strided",
                (sizes, strides),
                Some(&[("dtype", dtype)].into_py_dict(py)?),
            ),
        }
    }
}

/// PyTorch's caching allocator, on the current stream of one tensor's device.
pub struct CachingAllocator {
    like: Py<PyAny>,
    device: DeviceId,
    /// An address and a size. It is taken before the GIL is released, since waiting for that again can be slow.
    reserved: Cell<(u64, u64)>,
    /// Each with its address. The first is the reserved one, and is dropped last.
    blocks: RefCell<Vec<(u64, Py<PyAny>)>>,
}

impl CachingAllocator {
    pub fn new(factory: &Factory, device: DeviceId, reserve: u64) -> PyResult<CachingAllocator> {
        let like = factory.like.clone().unbind();
        let allocator = CachingAllocator { like, device, reserved: Cell::default(), blocks: RefCell::default() };
        if reserve > 0 {
            allocator.reserved.set((allocator.take(factory, reserve)?, reserve));
        }
        Ok(allocator)
    }

    fn take(&self, factory: &Factory, bytes: u64) -> PyResult<u64> {
        let block = factory.empty(DType::UInt8, &[bytes.try_into().unwrap_or(i64::MAX)], &[1])?;
        let address = factory.torch.address(&block)?;
        self.blocks.borrow_mut().push((address, block.unbind()));
        Ok(address)
    }
}

impl Allocator for CachingAllocator {
    fn allocate(&self, bytes: u64) -> Result<u64, Error> {
        match self.reserved.take() {
            (address, size) if bytes <= size => Ok(address),
            _ => Python::attach(|py| {
                let take = |torch: &Torch| self.take(&torch.factory(self.like.bind(py), self.device)?, bytes);
                Torch::get(py).and_then(take).map_err(|exception| carry(Error::System, exception))
            }),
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
