//! DLPack's structures, and its C exchange table, which gives a tensor's layout with no Python call.

pub mod export;
pub mod import;

use std::ffi::{CStr, c_int, c_void};
use std::ptr::NonNull;

use oarlock_runtime::{DType, DeviceId};
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyType};

const MAJOR_VERSION: u32 = 1;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLPackExchangeAPI`, as far as it is used.
#[repr(C)]
struct Table {
    major_version: u32,
    minor_version: u32,
    previous: *const c_void,
    owning_conversions: [*const c_void; 3],
    view: Option<unsafe extern "C" fn(*mut PyObject, *mut View) -> c_int>,
}

/// `DLTensor`.
#[repr(C)]
struct View {
    data: *mut c_void,
    device_type: i32,
    device_index: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Managed {
    view: View,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Managed)>,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major_version: u32,
    minor_version: u32,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    view: View,
}

/// What a capsule holds.
trait Header {
    /// Of a capsule that no library has taken it from.
    const NAME: &CStr;
}

impl Header for Managed {
    const NAME: &CStr = c"dltensor";
}

impl Header for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

#[derive(Clone, Copy)]
pub struct Exchange(unsafe extern "C" fn(*mut PyObject, *mut View) -> c_int);

pub struct Layout {
    pub address: u64,
    pub device: DeviceId,
    pub dtype: DType,
    pub rank: usize,
}

impl Exchange {
    /// `None` if the class has no table, as before PyTorch 2.10.
    pub fn of(class: &Bound<PyType>) -> Option<Exchange> {
        let capsule = class.getattr("__dlpack_c_exchange_api__").ok()?.cast_into::<PyCapsule>().ok()?;
        let table: NonNull<Table> = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?.cast();
        // SAFETY: every version of the table begins with its version, which fixes the rest. It is never freed.
        unsafe { if table.cast::<u32>().read() == MAJOR_VERSION { table.as_ref().view.map(Exchange) } else { None } }
    }

    /// Appends the sizes and then the strides to `numbers`. `None` for a tensor that no op can take.
    ///
    /// # Safety
    /// `tensor` must be an instance of the class that the table came from.
    pub unsafe fn read(self, tensor: &Bound<PyAny>, numbers: &mut impl Extend<i64>) -> Option<Layout> {
        // SAFETY: all zeros is a valid view. The function fills it with pointers that live as long as the tensor.
        unsafe {
            let mut view: View = std::mem::zeroed();
            if self.0(tensor.as_ptr(), &mut view) != 0 {
                PyErr::take(tensor.py());
                return None;
            }
            let (device, dtype, rank) =
                (view.device()?, DType::from_dlpack(view.type_code, view.bits)?, view.rank as usize);
            if view.lanes != 1 || (rank > 0 && view.strides.is_null()) {
                return None;
            }
            for list in [view.shape, view.strides] {
                numbers.extend((0..rank).map(|axis| *list.add(axis)));
            }
            Some(Layout { address: view.data as u64 + view.byte_offset, device, dtype, rank })
        }
    }
}

impl View {
    fn device(&self) -> Option<DeviceId> {
        match self.device_type {
            // Pinned memory is the host's, and managed memory the device's.
            1 | 3 | 11 => Some(DeviceId::Cpu),
            2 | 13 => Some(DeviceId::Cuda(self.device_index as u32)),
            10 => Some(DeviceId::Hip(self.device_index as u32)),
            _ => None,
        }
    }
}
