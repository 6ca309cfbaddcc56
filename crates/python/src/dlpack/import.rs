//! Another library's array, as its DLPack capsule describes it.

use oarlock_runtime::{DType, DeviceId};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::{Header, IS_COPIED, MAJOR_VERSION, Managed, READ_ONLY, Versioned};

#[pyclass(frozen, module = "oarlock._native")]
pub struct Imported {
    /// It is never marked as used, so dropping it releases the memory.
    _capsule: Py<PyCapsule>,
    /// The library's own object.
    #[pyo3(get)]
    array: Py<PyAny>,
    /// Where work on it is queued.
    #[pyo3(get)]
    stream: u64,
    #[pyo3(get)]
    pub is_writable: bool,
    pub address: u64,
    pub device: DeviceId,
    pub dtype: DType,
    pub shape: Vec<i64>,
    /// `None` if it is row-major.
    pub strides: Option<Vec<i64>>,
}

#[pymethods]
impl Imported {
    #[new]
    fn new(capsule: Bound<PyCapsule>, array: Py<PyAny>, stream: u64) -> PyResult<Imported> {
        // SAFETY: by the protocol, a capsule of either name holds that structure for as long as it lives. Every version
        // of the second begins with its version.
        let (view, flags) = unsafe {
            if capsule.is_valid_checked(Some(Managed::NAME)) {
                (&capsule.pointer_checked(Some(Managed::NAME))?.cast::<Managed>().as_ref().view, 0)
            } else {
                let managed = capsule.pointer_checked(Some(Versioned::NAME))?;
                if managed.cast::<u32>().read() != MAJOR_VERSION {
                    return Err(PyBufferError::new_err("its version of DLPack is newer than Oarlock's"));
                }
                let managed = managed.cast::<Versioned>().as_ref();
                (&managed.view, managed.flags)
            }
        };
        let (kind, code, bits, lanes) = (view.device_type, view.type_code, view.bits, view.lanes);
        let device =
            view.device().ok_or_else(|| PyValueError::new_err(format!("ops run on no DLPack device {kind}")))?;
        let dtype = DType::from_dlpack(code, bits).filter(|_| lanes == 1).ok_or_else(|| {
            PyTypeError::new_err(format!("ops take no DLPack type with code {code}, {bits} bits and {lanes} lanes"))
        })?;
        // SAFETY: each list that is there has a number for each axis.
        let list = |numbers: *const i64| (0..view.rank as usize).map(|axis| unsafe { *numbers.add(axis) }).collect();
        Ok(Imported {
            array,
            stream,
            is_writable: flags & (READ_ONLY | IS_COPIED) == 0,
            address: view.data as u64 + view.byte_offset,
            device,
            dtype,
            shape: list(view.shape),
            strides: (!view.strides.is_null()).then(|| list(view.strides)),
            _capsule: capsule.unbind(),
        })
    }

    fn data_ptr(&self) -> u64 {
        self.address
    }

    /// Whether it can hold a result of that shape and dtype, beside `other`.
    fn can_hold(&self, shape: Vec<i64>, dtype: &str, other: &Imported) -> bool {
        let steps = shape.iter().zip(row_major(&shape)).zip(self.strides.iter().flatten());
        let is_dense = shape.contains(&0) || steps.into_iter().all(|((&size, dense), &it)| size == 1 || dense == it);
        is_dense && self.is_writable && (&self.shape, self.dtype.name(), self.device) == (&shape, dtype, other.device)
    }

    /// Waits for its stream.
    fn synchronize(&self, py: Python) -> PyResult<()> {
        py.detach(|| crate::gpu::synchronize(self.device, self.stream))
    }
}

pub fn row_major(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().fold(1_i64, |step, &size| step.saturating_mul(size))).collect()
}
