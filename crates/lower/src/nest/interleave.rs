//! Takes several rows of a reduction in step. Memory delivers a few streams at once much faster than one after
//! another, and the rows share what they all read.

use super::{Nest, Reduction};
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Access, Exprs};

const ROWS_IN_STEP: u32 = 4;

impl Nest {
    /// Gives each of a few neighbours along `rows` reductions of its own. The nest has no stores and no extent.
    pub fn interleave(&mut self, exprs: &mut Exprs, rows: Bits) {
        let together: Bits = bits::each(rows).take(ROWS_IN_STEP.ilog2() as usize).map(|bit| 1 << bit).sum();
        let (others, reductions) = (BitMap::moving([(!together, !together)]), std::mem::take(&mut self.reductions));
        for row in (0..bits::size(together)).map(|row| BitMap::moving([(!0, together)]).apply(row)) {
            for reduction in &reductions {
                let mut in_row = |expr| exprs.reindex(expr, &others, row);
                self.reductions.push(Reduction {
                    inputs: reduction.inputs.iter().map(|&input| in_row(input)).collect(),
                    to: reduction.to.iter().map(|&array| Access { pointer: in_row(array.pointer), ..array }).collect(),
                    ..reduction.clone()
                });
            }
        }
        self.domain &= !together;
    }
}
