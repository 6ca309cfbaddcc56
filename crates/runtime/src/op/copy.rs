//! Copies between a strided tensor and its row-major double. A GPU needs a kernel for that, which every op has beside
//! its own: `python/oarlock/_gpu/strided_copy.py`. Bundles store it, so its name and parameters cannot change.

use oarlock_abi::Watch;

use super::Assumptions;
use super::steps::Running;
use crate::{DeviceId, Error, Launch, Tensor};

const KERNEL: &str = "strided_copy";
const AXES: usize = 5;
const BLOCK: i64 = 512;

/// With its steps in bytes.
#[derive(Clone, Copy)]
struct Axis {
    size: i64,
    to: i64,
    from: i64,
}

impl Running<'_> {
    /// # Safety
    /// As for [`crate::device::Device::copy`].
    pub(super) unsafe fn copy(&self, to: &Tensor, from: &Tensor) -> Result<(), Error> {
        if self.device.id() == DeviceId::Cpu || (to.is_row_major() && from.is_row_major()) {
            // SAFETY: the contracts are the same.
            return unsafe { self.device.copy(to, from) };
        }
        let build = self.call.op.copier.get(self, KERNEL, Assumptions::default(), Watch::Nothing)?;
        let (unit, axes) = layout(to, from);
        let (outer, inner) = axes.split_at(axes.len() - AXES);
        let count: i64 = inner.iter().map(|axis| axis.size).product();
        let grid = [u32::try_from((count - 1) / BLOCK + 1).unwrap_or(u32::MAX), 1, 1];
        let mut words = vec![0, 0, count as u64, unit as u64];
        for field in [|axis: &Axis| axis.size, |axis: &Axis| axis.to, |axis: &Axis| axis.from] {
            words.extend(inner.iter().map(|axis| field(axis) as u64));
        }
        for mut index in 0..outer.iter().map(|axis| axis.size).product() {
            (words[0], words[1]) = (to.address, from.address);
            for axis in outer {
                words[0] = words[0].wrapping_add_signed(index % axis.size * axis.to);
                words[1] = words[1].wrapping_add_signed(index % axis.size * axis.from);
                index /= axis.size;
            }
            let launch = Launch {
                arguments: &words,
                storages: &[],
                marks: &[],
                grid,
                streaming: false,
                cooperative: false,
                config: "",
                tensor_bytes: 0,
            };
            // SAFETY: the kernel touches just the elements of the two tensors.
            unsafe { build.program.launch(&launch, self.stream, 0)? };
        }
        Ok(())
    }
}

/// The most bytes that can be moved at once, and the fewest axes, but at least [`AXES`], that count such units.
fn layout(to: &Tensor, from: &Tensor) -> (i64, Vec<Axis>) {
    let element = to.dtype.bytes() as i64;
    let step = |tensor: &Tensor, axis| tensor.stride(axis).unwrap_or(0).wrapping_mul(element);
    // Innermost first, from the bytes of an element on.
    let mut axes = vec![Axis { size: element, to: 1, from: 1 }];
    for (axis, &size) in to.shape.iter().enumerate().rev().filter(|&(_, &size)| size != 1) {
        let next = Axis { size, to: step(to, axis), from: step(from, axis) };
        match axes.last_mut() {
            Some(last) if (last.to * last.size, last.from * last.size) == (next.to, next.from) => last.size *= size,
            _ => axes.push(next),
        }
    }
    let starts = (to.address | from.address) as i64 | axes[0].size | 8;
    let unit = 1 << axes[1..].iter().fold(starts, |bits, axis| bits | axis.to | axis.from).trailing_zeros();
    axes[0] = Axis { size: axes[0].size / unit, to: unit, from: unit };
    axes.retain(|axis| axis.size != 1);
    axes.resize(axes.len().max(AXES), Axis { size: 1, to: 0, from: 0 });
    axes.reverse();
    (unit, axes)
}
