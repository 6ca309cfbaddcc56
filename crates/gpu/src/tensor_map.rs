//! Tensor maps: what the tensor memory accelerator (TMA) of sm_90 and later reads a descriptor from.

use serde::Deserialize;

use crate::Gpu;
use crate::Version;
use crate::error::Result;
use crate::tables::cuda::*;

pub const MAX_DESCRIPTOR_RANK: usize = 5;

/// The part of a tensor map that the compiler chose. Bundles store it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TensorMapLayout {
    /// A `CUtensorMapDataType`.
    pub element: i32,
    pub element_bytes: u32,
    /// A `CUtensorMapSwizzle`.
    pub swizzle: i32,
    /// What one copy moves, outermost axis first.
    pub block: Vec<u32>,
    /// Whether each byte of the last axis holds two elements.
    pub is_fp4: bool,
}

/// A kernel takes it by value.
#[repr(C, align(128))]
pub struct TensorMap(pub [u64; 16]);

impl TensorMapLayout {
    /// `shape` and `strides` count elements, and have as many axes as the block, up to [`MAX_DESCRIPTOR_RANK`].
    pub fn encode(
        &self,
        gpu: &Gpu,
        address: u64,
        shape: &[i64],
        strides: &[i64],
        pads_with_nan: bool,
        rounds_to_tf32: bool,
    ) -> Result<TensorMap> {
        // The driver lists axes from the innermost, and takes no stride for that one.
        let (mut sizes, mut steps, mut block) = ([1; MAX_DESCRIPTOR_RANK], [0; MAX_DESCRIPTOR_RANK], [1; _]);
        for (axis, ((&size, &stride), &tile)) in shape.iter().zip(strides).zip(&self.block).rev().enumerate() {
            (sizes[axis], block[axis]) = (size as u64, tile);
            steps[axis] = (stride as u64).wrapping_mul(self.element_bytes.into());
        }
        let block: [u32; MAX_DESCRIPTOR_RANK] = block;
        let last_byte = sizes.iter().zip(steps).map(|(size, step)| (size - 1).saturating_mul(step));
        let last_byte = last_byte.fold(0, u64::saturating_add);
        sizes[0] <<= u32::from(self.is_fp4);
        let element = if rounds_to_tf32 { CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 } else { self.element };
        let fill = match pads_with_nan {
            true => CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
            false => CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        let mut map = TensorMap([0; _]);
        // SAFETY: each list has an item for each axis, and the driver only records the address.
        unsafe {
            cuTensorMapEncodeTiled(
                (&raw mut map).cast(),
                element,
                shape.len() as u32,
                address as *mut _,
                sizes.as_ptr(),
                steps[1..].as_ptr(),
                block.as_ptr(),
                [1; MAX_DESCRIPTOR_RANK].as_ptr(),
                CU_TENSOR_MAP_INTERLEAVE_NONE,
                self.swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                fill,
            )?;
        }
        // These drivers may set a bit that is valid only for tensors of 128 KiB or more. CUTLASS and Triton clear it too.
        if gpu.driver_version <= Version(13, 1) && last_byte < (128 << 10) - 1 {
            map.0[1] &= !(1 << 21);
        }
        Ok(map)
    }
}
