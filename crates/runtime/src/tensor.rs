//! The tensors that ops take and fill. They borrow their memory, shape and strides.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 12;

macro_rules! dtypes {
    ($($dtype:ident $name:literal $code:literal $bits:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[serde(rename = $name)] $dtype,)*
        }

        const DTYPES: &[(DType, &str, u8, u8)] = &[$((DType::$dtype, $name, $code, $bits),)*];
    };
}

// With the name that the frameworks share, and DLPack's code and bits.
dtypes! {
    Float32 "float32" 2 32,
    Float16 "float16" 2 16,
    BFloat16 "bfloat16" 4 16,
    Float64 "float64" 2 64,
    Bool "bool" 6 8,
    Int8 "int8" 0 8,
    Int16 "int16" 0 16,
    Int32 "int32" 0 32,
    Int64 "int64" 0 64,
    UInt8 "uint8" 1 8,
    UInt16 "uint16" 1 16,
    UInt32 "uint32" 1 32,
    UInt64 "uint64" 1 64,
    Float8E4M3 "float8_e4m3fn" 10 8,
    Float8E4M3Fnuz "float8_e4m3fnuz" 11 8,
    Float8E5M2 "float8_e5m2" 12 8,
    Float8E5M2Fnuz "float8_e5m2fnuz" 13 8,
}

impl DType {
    pub fn name(self) -> &'static str {
        DTYPES[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<DType> {
        DTYPES.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    /// DLPack's type code and bits.
    pub fn dlpack(self) -> (u8, u8) {
        (DTYPES[self as usize].2, DTYPES[self as usize].3)
    }

    pub fn from_dlpack(code: u8, bits: u8) -> Option<DType> {
        DTYPES.iter().find(|row| (row.2, row.3) == (code, bits)).map(|row| row.0)
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.dlpack().1 / 8)
    }

    /// The size of a row-major tensor, unless it has a negative size or more bytes than an address reaches.
    pub(crate) fn bytes_of(self, mut shape: impl Iterator<Item = i64>) -> Option<u64> {
        let grow = |bytes: i64, size: i64| bytes.checked_mul(size).filter(|_| size >= 0);
        shape.try_fold(self.bytes() as i64, grow).map(|bytes| bytes as u64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Where a tensor's memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceId {
    #[default]
    Cpu,
    Cuda(u32),
    Hip(u32),
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            DeviceId::Cpu => f.write_str("cpu"),
            DeviceId::Cuda(index) => write!(f, "cuda:{index}"),
            DeviceId::Hip(index) => write!(f, "hip:{index}"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Of the first element.
    pub address: u64,
    pub device: DeviceId,
    pub dtype: DType,
    pub shape: &'a [i64],
    /// In elements; `None` means row-major.
    pub strides: Option<&'a [i64]>,
}

impl<'a> Tensor<'a> {
    /// A row-major tensor on the CPU.
    pub fn new<T>(data: *const T, dtype: DType, shape: &'a [i64]) -> Tensor<'a> {
        Tensor { address: data as u64, device: DeviceId::Cpu, dtype, shape, strides: None }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// `None` if it depends on a size that is not known.
    pub(crate) fn stride(&self, axis: usize) -> Option<i64> {
        let grow = |stride: i64, &size: &i64| stride.checked_mul(size).filter(|_| size >= 0);
        self.strides.map_or_else(|| self.shape[axis + 1..].iter().try_fold(1, grow), |strides| Some(strides[axis]))
    }

    pub(crate) fn is_row_major(&self) -> bool {
        let Some(strides) = self.strides else { return true };
        let step = |expected: i64, (&size, &stride): (&i64, &i64)| {
            (size == 1 || stride == expected).then_some(expected.wrapping_mul(size))
        };
        self.shape.iter().zip(strides).rev().try_fold(1, step).is_some() || self.is_empty()
    }

    /// Whether it is dense with axis 1 innermost, as in PyTorch's `channels_last`, and not row-major as well.
    pub(crate) fn is_channels_last(&self) -> bool {
        let Some(strides) = self.strides.filter(|strides| strides.len() >= 3) else { return false };
        let step = |expected: i64, axis: usize| {
            (self.shape[axis] == 1 || strides[axis] == expected).then_some(expected.wrapping_mul(self.shape[axis]))
        };
        let innermost_first = [1].into_iter().chain((2..strides.len()).rev()).chain([0]);
        { innermost_first }.try_fold(1, step).is_some() && !self.is_row_major()
    }

    pub(crate) fn is_aligned(&self) -> bool {
        self.address & (self.dtype.bytes() - 1) == 0 || self.is_empty()
    }

    /// From the lowest to past the highest byte of any element, unless that leaves the address space.
    #[doc(hidden)]
    pub fn span(&self) -> Option<Range<u64>> {
        let bytes = self.dtype.bytes_of(self.shape.iter().copied())?;
        let Some(strides) = self.strides.filter(|_| bytes > 0) else {
            return Some(self.address..self.address.checked_add(bytes)?);
        };
        let mut span = self.address..self.address.checked_add(self.dtype.bytes())?;
        for (&size, &stride) in self.shape.iter().zip(strides) {
            let side = if stride < 0 { &mut span.start } else { &mut span.end };
            *side = side.checked_add_signed((size - 1).checked_mul(stride)?.checked_mul(self.dtype.bytes() as i64)?)?;
        }
        Some(span)
    }
}
