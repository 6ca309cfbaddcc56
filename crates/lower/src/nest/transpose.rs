//! Changes which axis of a tile is contiguous, in registers, so that a nest need not gather.

use oarlock_ir::{Control, Type, Value};

use super::axes::linear_sets;
use super::{Axes, Nest, Point, Store, Stride};
use crate::bits::{self, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr};

/// Narrower axes are left to shuffles and gathers.
const SMALLEST_SIDE: u32 = 4;

impl Emitter {
    /// Replaces the loads that are contiguous across the rows of `nest` by transposed copies.
    pub(super) fn stage_transposed_loads(&mut self, nest: &mut Nest, axes: &Axes) -> bool {
        let mut staged = vec![];
        // A copy made beforehand would miss nothing: a nest reads only what it has not yet written.
        for load in self.exprs.parts(nest.roots()) {
            let Some(access) = self.exprs.as_load(load).filter(|_| self.exprs[load].bits & !nest.domain == 0) else {
                continue;
            };
            let is_near = matches!(self.exprs.stride(access, axes.row), Stride::Known(-4..=4));
            let contiguous = self.exprs.contiguous_bit(access);
            let Some(&across) = axes.outer.iter().find(|&&set| set & contiguous != 0) else { continue };
            if is_near || !axes.minor.is_empty() || bits::size(across).min(bits::size(axes.row)) < SMALLEST_SIDE {
                continue;
            }
            // Such a nest may be the first half of a transposition itself, and staging it would never end.
            let is_dense_copy =
                |store: &Store| store.value == load && self.exprs.contiguous_bit(store.to) & across != 0;
            if nest.stores.iter().any(is_dense_copy) {
                continue;
            }
            let others = self.exprs[load].bits & !(across | axes.row);
            let copy = self.array(access.elem, &[axes.row, across, others]);
            self.store_transposed(copy, load, axes.row, across);
            staged.push((load, self.exprs.read(copy)));
        }
        nest.map_roots(|root| self.exprs.replace(root, &staged));
        !staged.is_empty()
    }

    /// Stores `value`, which is best read along `across`, into scratch that is contiguous along `row`.
    /// The mask of `to` only spares work: elements outside it may be overwritten with anything.
    pub fn store_transposed(&mut self, to: Access, value: Expr, row: Bits, across: Bits) {
        let others = (self.exprs[value].bits | self.exprs[to.pointer].bits) & !(row | across);
        let from = self.dense_along(value, across).unwrap_or_else(|| {
            let copy = self.array(to.elem, &[across, row, others]);
            self.store(Access { mask: to.mask, ..copy }, value);
            copy
        });
        let side = self.lanes_of(to.elem).min(16).min(bits::size(row)).min(bits::size(across));
        self.work += u64::from(bits::size(row | across | others) / side * 3);
        let outer = if others == 0 { vec![] } else { vec![others] };
        self.loops(&outer, None, &Point::default(), vec![], &mut |em, point, _| {
            let bounds = em.up_to(bits::size(across), side);
            em.repeat(bounds, &[], |em, first_across, _| {
                let bounds = em.up_to(bits::size(row), side);
                em.repeat(bounds, &[], |em, first_row, _| {
                    let corner = point.with(row, first_row).with(across, first_across);
                    let sources = em.addresses(from, &corner, row, side);
                    let block = sources.into_iter().map(|at| em.b.load(at, Type::vector(to.elem, side))).collect();
                    let block = transposed(em, block);
                    let targets = em.addresses(to, &corner, across, side);
                    targets.into_iter().zip(block).for_each(|(at, vector)| em.b.store(at, vector));
                    vec![]
                })
            })
        });
    }

    /// The array that `value` reads, if it is just a scratch array that is contiguous all along `axis`.
    fn dense_along(&mut self, value: Expr, axis: Bits) -> Option<Access> {
        let access = self.exprs.as_array(value)?;
        let nest = Nest::store(&mut self.exprs, access, value);
        let is_whole = linear_sets(&self.exprs, &nest).iter().any(|&set| set & axis == axis);
        (is_whole && self.exprs.stride(access, axis) == Stride::Known(1)).then_some(access)
    }

    /// The addresses of `count` positions along `axis`, from a corner that is a multiple of `count`.
    fn addresses(&mut self, access: Access, corner: &Point, axis: Bits, count: u32) -> Vec<Value> {
        let first = self.value_at(access.pointer, corner);
        let stride_of = |bit: u32| match self.exprs.stride(access, 1 << bit) {
            Stride::Known(stride) => stride * i64::from(access.elem.bytes()),
            other => unreachable!("scratch has constant strides, not {other:?}"),
        };
        let strides: Vec<i64> = bits::each(axis).map(stride_of).collect();
        let distance = |position: u32| bits::each(position).map(|bit| strides[bit as usize]).sum();
        (0..count).map(|position| self.b.add_bytes(first, distance(position))).collect()
    }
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
