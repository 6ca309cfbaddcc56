//! Which loops have their iterations batched, so that one nest does the work of many.
//!
//! One iteration's tile is often many short pieces of rows, which memory delivers slowly. A batch reads long streams.

use std::fmt;

use oarlock_ir::{Binary, Value};

use super::{Nest, list};
use crate::analysis::Origins;
use crate::bits::{self, Bits};
use crate::cost::FEWEST_BATCHED_ROWS;
use crate::expr::{Access, Expr, Exprs, Node, Place, may_reorder};
use crate::target::{FastPath, Target};

/// The scalars that decide a tile, if it reads only memory that is never `written`.
pub fn deciding_scalars(exprs: &Exprs, expr: Expr, written: Origins) -> Option<Vec<Value>> {
    let mut scalars = vec![];
    for part in exprs.parts([expr]) {
        match exprs[part].node {
            Node::Scalar(value) => scalars.push(value),
            Node::Load(Place::Global(origins)) if !origins.meets(written) => {}
            Node::Load(_) => return None,
            _ => {}
        }
    }
    Some(scalars)
}

/// Bits above those of an `index`, to tell up to `iterations` apart. `None` if that is none.
pub fn batch_bits(target: &Target, index: Bits, iterations: u32) -> Option<Bits> {
    let first = Bits::BITS - index.leading_zeros();
    Some(bits::range(first..first + iterations.min(target.costs.largest_batch).checked_ilog2()?))
}

/// For a loop that goes along the rows of a matrix a tile at a time, and only accumulates each row's reduction.
pub struct BatchedReduction {
    pub iterations: Bits,
    /// Whether several rows are read together.
    pub interleaves: bool,
}

impl BatchedReduction {
    /// `nest` reduces `input` by `op`, and does nothing else.
    pub fn choose(
        target: &Target,
        exprs: &Exprs,
        nest: &Nest,
        (op, input): (Binary, Expr),
        written: Origins,
    ) -> Option<BatchedReduction> {
        // A batched nest cannot transpose what it loads.
        let loads = exprs.loads([input]);
        let is_across = |load: &Access| {
            exprs[load.pointer].bits & nest.reduced != 0 && exprs.contiguous_bit(*load) & !nest.reduced != 0
        };
        let along_rows = exprs.natural_bit(input) & nest.reduced != 0 && !loads.iter().any(is_across);
        let narrowest = loads.iter().map(|load| load.elem.bytes()).min().unwrap_or(1);
        let iterations = target.costs.batched_row_bytes / (bits::size(nest.reduced) * narrowest);
        let suits = target.allows(FastPath::BatchedReduction)
            && may_reorder(op, exprs[input].elem)
            && along_rows
            && iterations > 1
            && bits::size(nest.domain & !nest.reduced) >= FEWEST_BATCHED_ROWS
            && deciding_scalars(exprs, input, written).is_some();
        let iterations = batch_bits(target, nest.domain, iterations).filter(|_| suits)?;
        Some(BatchedReduction { iterations, interleaves: exprs[input].cost <= target.costs.memory_bound })
    }
}

impl fmt::Display for BatchedReduction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "reduction: batches of {} iterations", bits::size(self.iterations))?;
        list(f, &[(self.interleaves, "rows interleaved")])
    }
}
