//! Changes which axis of a tile is contiguous, in registers, so that a nest need not gather.

use oarlock_ir::{Control, Type, Value};

use super::loops;
use crate::bits::{self, Bits};
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Expr, Stride};
use crate::schedule::{Nest, Transposition, affine_sets, transposition_side};

/// Replaces loads of `nest` by transposed copies.
pub fn stage(em: &mut Emitter, nest: &mut Nest, row: Bits, transpositions: &[Transposition]) {
    let mut staged = vec![];
    for &Transposition { load, across } in transpositions {
        let others = em.exprs[load].bits & !(across | row);
        let copy = em.array(em.exprs[load].elem, &[row, across, others]);
        store_transposed(em, copy, load, [row, across], nest.is_prefetched);
        staged.push((load, em.exprs.read(copy)));
    }
    nest.map_roots(|root| em.exprs.replace(root, &staged));
}

/// Stores `value`, which is best read along `across`, into scratch that is contiguous along `row`.
/// The mask of `to` only spares work: elements outside it may be overwritten with anything.
pub fn store_transposed(em: &mut Emitter, to: Access, value: Expr, [row, across]: [Bits; 2], is_prefetched: bool) {
    let others = (em.exprs[value].bits | em.exprs[to.pointer].bits) & !(row | across);
    let from = dense_along(em, value, across).unwrap_or_else(|| {
        let copy = em.array(to.elem, &[across, row, others]);
        super::copy(em, Access { mask: to.mask, ..copy }, value, is_prefetched);
        copy
    });
    let side = transposition_side(&em.target, to.elem, [row, across]);
    em.decided(em.exprs[value].loc, format!("transposition in blocks of {side}x{side}"));
    em.work += u64::from(bits::size(row | across | others) / side * 3);
    let outer = if others == 0 { vec![] } else { vec![others] };
    loops(em, &outer, None, &Point::default(), vec![], &mut |em, point, _| {
        let bounds = em.up_to(bits::size(across), side);
        em.repeat(bounds, &[], |em, first_across, _| {
            let bounds = em.up_to(bits::size(row), side);
            em.repeat(bounds, &[], |em, first_row, _| {
                let corner = point.with(row, first_row).with(across, first_across);
                let sources = addresses(em, from, &corner, row, side);
                let block = sources.into_iter().map(|at| em.b.load(at, Type::vector(to.elem, side))).collect();
                let block = transposed(em, block);
                let targets = addresses(em, to, &corner, across, side);
                targets.into_iter().zip(block).for_each(|(at, vector)| em.b.store(at, vector));
                vec![]
            })
        })
    });
}

/// The array that `value` reads, if it is just a scratch array that is contiguous all along `axis`.
fn dense_along(em: &mut Emitter, value: Expr, axis: Bits) -> Option<Access> {
    let access = em.exprs.as_array(value)?;
    let nest = Nest::store(&mut em.exprs, access, value);
    let is_whole = affine_sets(&em.target, &em.exprs, &nest).iter().any(|&set| set & axis == axis);
    (is_whole && em.exprs.stride(access, axis) == Stride::Known(1)).then_some(access)
}

/// The addresses of `count` positions along `axis`, from a corner that is a multiple of `count`.
fn addresses(em: &mut Emitter, access: Access, corner: &Point, axis: Bits, count: u32) -> Vec<Value> {
    let first = em.value_at(access.pointer, corner);
    let stride_of = |bit: u32| match em.exprs.stride(access, 1 << bit) {
        Stride::Known(stride) => stride * i64::from(access.elem.bytes()),
        other => unreachable!("scratch has constant strides, not {other:?}"),
    };
    let strides: Vec<i64> = bits::each(axis).map(stride_of).collect();
    let distance = |position: u32| bits::each(position).map(|bit| strides[bit as usize]).sum();
    (0..count).map(|position| em.b.add_bytes(first, distance(position))).collect()
}

/// Each round swaps one bit of the vector's number with the same bit of the lane's.
fn transposed(em: &mut Emitter, mut block: Vec<Value>) -> Vec<Value> {
    let side = block.len() as u32;
    for bit in (0..side.ilog2()).rev().map(|log2| 1 << log2) {
        for low in (0..side).filter(|low| low & bit == 0) {
            let (a, b) = (block[low as usize], block[(low | bit) as usize]);
            let from = |lane: u32| if lane & bit == 0 { 0 } else { side };
            block[low as usize] = em.b.shuffle(a, b, (0..side).map(|lane| from(lane) + (lane & !bit)));
            block[(low | bit) as usize] = em.b.shuffle(a, b, (0..side).map(|lane| from(lane) + (lane | bit)));
        }
    }
    block
}
