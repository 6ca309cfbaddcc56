//! The structures of `oarlock.h` and DLPack. A problem continues a sentence that begins with the thing's name.

use std::ffi::c_char;

use oarlock_runtime::{DType, DeviceId, MAX_RANK, Output, Tensor, Value};

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct DlDataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
pub struct DlTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    dtype: DlDataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `oarlock_value`.
#[repr(C)]
pub struct Argument {
    kind: i32,
    count: i32,
    payload: Payload,
}

#[repr(C)]
union Payload {
    tensor: *const DlTensor,
    integer: i64,
    real: f64,
    string: *const c_char,
    integers: *const i64,
}

/// `oarlock_result`.
#[repr(C)]
pub struct Returned {
    ndim: i32,
    argument: i32,
    dtype: DlDataType,
    shape: [i64; MAX_RANK],
}

/// `None` if there should be items and the pointer is null.
///
/// # Safety
/// A pointer that is not null must have `count` items.
pub unsafe fn slice<'a, T>(items: *const T, count: usize) -> Option<&'a [T]> {
    match count {
        0 => Some(&[]),
        // SAFETY: the caller vouches for them.
        _ => (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) }),
    }
}

impl DlTensor {
    /// # Safety
    /// `shape` and `strides` must be null or have `ndim` items.
    pub unsafe fn tensor<'a>(&self) -> Result<Tensor<'a>, String> {
        let DlTensor { ndim, dtype: DlDataType { code, bits, lanes }, device_type, device_id, .. } = *self;
        let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MAX_RANK);
        let rank = rank.ok_or_else(|| format!("has {ndim} axes, but may have 0 to {MAX_RANK}"))?;
        let dtype = DType::from_dlpack(code, bits).filter(|_| lanes == 1);
        let dtype = dtype.ok_or_else(|| format!("has an unknown dtype: code {code}, {bits} bits, {lanes} lanes"))?;
        let device = match (device_type, u32::try_from(device_id)) {
            // Pinned host memory is the CPU's, and managed memory the GPU's.
            (1 | 3 | 11, _) => DeviceId::Cpu,
            (2 | 13, Ok(index)) => DeviceId::Cuda(index),
            (10, Ok(index)) => DeviceId::Hip(index),
            _ => return Err(format!("is on an unknown device: type {device_type}, id {device_id}")),
        };
        // SAFETY: the caller vouches for them.
        let (shape, strides) = unsafe { (slice(self.shape, rank), slice(self.strides, rank)) };
        let address = if self.data.is_null() { 0 } else { (self.data as u64).wrapping_add(self.byte_offset) };
        Ok(Tensor { address, device, dtype, shape: shape.ok_or("has no shape")?, strides })
    }
}

impl Argument {
    /// # Safety
    /// The member that `kind` names must be set, and if it is a pointer, null or valid.
    pub unsafe fn value<'a>(&self) -> Result<Value<'a>, String> {
        const NULL: &str = "is NULL";
        // SAFETY: the caller vouches for each member.
        unsafe {
            Ok(match self.kind {
                0 => Value::Default,
                1 => Value::None,
                2 => Value::Tensor(self.payload.tensor.as_ref().ok_or(NULL)?.tensor()?),
                3 => Value::Int(self.payload.integer),
                4 => Value::Float(self.payload.real),
                5 => Value::Bool(self.payload.integer != 0),
                6 => Value::Str(crate::string(self.payload.string).ok_or(NULL)?.to_str().or(Err("is not UTF-8"))?),
                7 => {
                    let count = self.count.try_into().or(Err("has a negative count"))?;
                    Value::Ints(slice(self.payload.integers, count).ok_or(NULL)?)
                }
                kind => return Err(format!("has the unknown kind {kind}")),
            })
        }
    }
}

impl Returned {
    pub fn new(output: &Output) -> Returned {
        let mut returned = Returned { ndim: -1, argument: -1, dtype: DlDataType::default(), shape: [0; MAX_RANK] };
        match output {
            Output::New(dtype, shape) => {
                let (code, bits) = dtype.dlpack();
                (returned.ndim, returned.dtype) = (shape.len() as i32, DlDataType { code, bits, lanes: 1 });
                returned.shape[..shape.len()].copy_from_slice(shape);
            }
            Output::Argument(index) => (returned.ndim, returned.argument) = (0, *index as i32),
            _ => {}
        }
        returned
    }
}
