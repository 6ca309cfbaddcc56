//! The pure ops on whole tiles. A tile is its elements in row-major order.

use oarlock_ir::{Shape, TileOp, Type};

use crate::float::{decode, round};

/// How far apart neighbours along an axis are.
pub fn stride(shape: Shape, axis: usize) -> usize {
    shape.dims()[axis + 1..].iter().product::<u32>() as usize
}

/// For each element of `shape`, the sum of its coordinates times `strides`.
fn positions(shape: Shape, strides: impl Fn(usize) -> usize) -> Vec<usize> {
    (0..shape.rank()).fold(vec![0], |outer, axis| {
        let (size, stride) = (shape.dim(axis) as usize, strides(axis));
        outer.into_iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
    })
}

/// The position of the first element of each line along `axis`.
pub fn line_starts(shape: Shape, axis: usize) -> Vec<usize> {
    positions(shape.without(axis), |other| stride(shape, other + usize::from(other >= axis)))
}

/// `types` are the types of `operands`.
pub fn apply(op: &TileOp, types: &[Type], operands: &[&[u64]], result: Type) -> Vec<u64> {
    let pick = |positions: Vec<usize>| positions.into_iter().map(|position| operands[0][position]).collect();
    let source = types.first().map_or(Shape::SCALAR, |ty| ty.shape);
    match op {
        TileOp::Iota => (0..result.lanes().into()).collect(),
        TileOp::Reshape => operands[0].to_vec(),
        TileOp::Broadcast => {
            let stretched = |axis| source.rank() == 0 || source.dim(axis) == 1;
            pick(positions(result.shape, |axis| if stretched(axis) { 0 } else { stride(source, axis) }))
        }
        TileOp::Permute(order) => pick(positions(result.shape, |axis| stride(source, order[axis].into()))),
        TileOp::Join => operands[0].iter().zip(operands[1]).flat_map(|(&a, &b)| [a, b]).collect(),
        &TileOp::Gather { axis } => {
            let axis = usize::from(axis);
            let starts = positions(result.shape, |other| if other == axis { 0 } else { stride(source, other) });
            let along = |&index| types[1].elem.signed(index).rem_euclid(source.dim(axis).into()) as usize;
            let step = stride(source, axis);
            pick(starts.into_iter().zip(operands[1]).map(|(start, index)| start + along(index) * step).collect())
        }
        TileOp::Histogram => {
            let mut counts = vec![0; result.lanes() as usize];
            for (&value, &active) in operands[0].iter().zip(operands[1]) {
                if let Some(count) = counts.get_mut(value as usize) {
                    *count = (*count + active) & result.elem.ones();
                }
            }
            counts
        }
        TileOp::Dot => dot(types, operands),
        _ => unreachable!("{op:?} is not a pure op with one result"),
    }
}

fn dot(types: &[Type], operands: &[&[u64]]) -> Vec<u64> {
    let elem = types[2].elem;
    if elem.is_float() {
        let [a, b, c] = [0, 1, 2].map(|i| operands[i].iter().map(|&bits| decode(types[i].elem, bits)).collect());
        products(types, [a, b, c], |sum, a, b| sum + a * b).into_iter().map(|sum| round(elem, sum)).collect()
    } else {
        let [a, b, c] = [0, 1, 2].map(|i| operands[i].iter().map(|&bits| types[i].elem.signed(bits)).collect());
        let sums = products(types, [a, b, c], |sum, a, b| sum.wrapping_add(a.wrapping_mul(b)));
        sums.into_iter().map(|sum| sum as u64 & elem.ones()).collect()
    }
}

fn products<T: Copy>(types: &[Type], [a, b, mut c]: [Vec<T>; 3], add_product: impl Fn(T, T, T) -> T) -> Vec<T> {
    let rank = types[0].shape.rank();
    let [m, k, n] = [(0, 2), (0, 1), (1, 1)].map(|(operand, back)| types[operand].shape.dim(rank - back) as usize);
    for (position, sum) in c.iter_mut().enumerate() {
        let (batch, row, column) = (position / (m * n), position / n, position % n);
        *sum = (0..k).fold(*sum, |sum, step| add_product(sum, a[row * k + step], b[(batch * k + step) * n + column]));
    }
    c
}
