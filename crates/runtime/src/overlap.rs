//! Whether two tensors share memory.

use std::ops::Range;

use crate::Tensor;

/// The search is NP-hard, though the views that people make take a few steps.
const MAX_STEPS: u32 = 100_000;

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Whether a byte belongs to both. Views that only interleave, such as two columns, share none. In doubt it says yes.
pub fn share_memory(a: &Tensor, b: &Tensor) -> bool {
    let (Some(a_span), Some(b_span)) = (a.span(), b.span()) else { return true };
    if !overlap(&a_span, &b_span) {
        return false;
    }
    // Counting up from `a`'s lowest byte and down from `b`'s highest, the two must cover the distance between them.
    let mut axes: Vec<Axis> = [a, b].into_iter().flat_map(axes_in_bytes).filter(|it| it.step * it.last > 0).collect();
    axes.sort_unstable_by_key(|axis| std::cmp::Reverse(axis.step));
    axes.dedup_by(|next, kept| {
        let is_same = next.step == kept.step;
        kept.last += if is_same { next.last } else { 0 };
        is_same
    });
    can_reach(&axes, (b_span.end - 1 - a_span.start).into(), &mut { MAX_STEPS })
}

struct Axis {
    step: u128,
    /// The highest index.
    last: u128,
}

fn axes_in_bytes(tensor: &Tensor) -> impl Iterator<Item = Axis> {
    let element = u128::from(tensor.dtype.bytes());
    let axes = tensor.shape.iter().enumerate().map(move |(axis, &size)| Axis {
        step: u128::from(tensor.stride(axis).unwrap_or(0).unsigned_abs()) * element,
        last: size as u128 - 1,
    });
    axes.chain([Axis { step: 1, last: element - 1 }])
}

/// Whether some index on each axis makes their steps add up to `distance`. The longest steps come first.
fn can_reach(axes: &[Axis], distance: u128, budget: &mut u32) -> bool {
    let [first, rest @ ..] = axes else { return distance == 0 };
    let rest_reaches: u128 = rest.iter().map(|axis| axis.step * axis.last).sum();
    let lowest = distance.saturating_sub(rest_reaches).div_ceil(first.step);
    (lowest..=first.last.min(distance / first.step)).any(|index| {
        *budget = budget.saturating_sub(1);
        *budget == 0 || can_reach(rest, distance - index * first.step, budget)
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{DType, DeviceId};

    #[test]
    fn it_agrees_with_listing_every_byte() {
        let mut state = 1u64;
        let mut draw = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % below) as i64
        };
        let mut counts = [0; 2];
        for _ in 0..5000 {
            let layouts = [(); 2].map(|()| {
                let dtype = [DType::Int8, DType::Int16, DType::Int32][draw(3) as usize];
                (1000 + draw(40) as u64, dtype, [draw(4), draw(4) + 1], [draw(25) - 12, draw(9) - 4])
            });
            let [a, b] = layouts.each_ref().map(|(address, dtype, shape, strides)| Tensor {
                address: *address,
                device: DeviceId::Cpu,
                dtype: *dtype,
                shape,
                strides: Some(strides),
            });
            let [a_bytes, b_bytes] = layouts.map(|(address, dtype, [rows, columns], [down, across])| {
                let size = dtype.bytes() as i64;
                let elements = (0..rows).flat_map(|row| (0..columns).map(move |column| row * down + column * across));
                elements.flat_map(|at| (0..size).map(move |byte| address as i64 + at * size + byte)).collect()
            });
            let expected = !HashSet::<i64>::is_disjoint(&a_bytes, &b_bytes);
            assert_eq!(share_memory(&a, &b), expected, "{a:?} {b:?}");
            counts[usize::from(expected)] += 1;
        }
        assert!(counts.iter().all(|&count| count > 500), "{counts:?}");
    }
}
