//! How a `dot` is computed.
//!
//! One operand is read as vectors and the other is broadcast element by element. Normally `b` gives the vectors;
//! *swapped*, `a` does and the sums are transposed. A product with only a row or two in use skips packing.

use std::fmt;

use oarlock_abi::Level;
use oarlock_ir::{Elem, Native, Shape, Type};

use super::{batch_bits, deciding_scalars, list};
use crate::analysis::Origins;
use crate::bits::{self, Bits};
use crate::expr::{Expr, Exprs, Node, Stride};
use crate::target::{FastPath, Target};

/// A tile, and which bits of its index are which axis.
#[derive(Clone, Copy)]
pub struct Operand {
    pub value: Expr,
    pub batch: Bits,
    /// The axis that the result has too.
    pub free: Bits,
    /// The axis that is summed over.
    pub depth: Bits,
}

/// The bits of the batch, row and column axes.
fn matrix_axes(shape: Shape) -> [Bits; 3] {
    let [rows, columns] = [2, 1].map(|from_end| bits::range(shape.axis_bits(shape.rank() - from_end)));
    [(shape.size() - 1) & !(rows | columns), rows, columns]
}

impl Operand {
    pub fn left(value: Expr, shape: Shape) -> Operand {
        let [batch, free, depth] = matrix_axes(shape);
        Operand { value, batch, free, depth }
    }

    pub fn right(value: Expr, shape: Shape) -> Operand {
        let [batch, depth, free] = matrix_axes(shape);
        Operand { value, batch, free, depth }
    }

    pub fn runs_along_depth(&self, exprs: &Exprs) -> bool {
        exprs.natural_bit(self.value) & self.depth != 0
    }
}

/// How the microkernel multiplies.
#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Plain(Elem),
    /// Each 32-bit word holds several neighbours along the depth, of this type.
    Packed(Native, Elem),
}

impl Arithmetic {
    pub fn word(self) -> Elem {
        if let Arithmetic::Plain(elem) = self { elem } else { Elem::I32 }
    }

    /// How many elements a word holds.
    pub fn parts(self) -> u32 {
        if let Arithmetic::Packed(_, part) = self { 4 / part.bytes() } else { 1 }
    }

    /// The instruction takes one side unsigned. So the scalars are packed plus 128, and the excess is taken off.
    pub fn is_biased(self) -> bool {
        matches!(self, Arithmetic::Packed(Native::DotQuadsI8, _))
    }

    pub fn sum(self) -> Elem {
        if let Arithmetic::Packed(Native::DotPairsBf16, _) = self { Elem::F32 } else { self.word() }
    }
}

pub struct Dot {
    pub operands: [Operand; 2],
    pub arithmetic: Arithmetic,
    /// The result's batch, row and column bits.
    pub axes: [Bits; 3],
}

impl Dot {
    pub fn new(target: &Target, [a, b]: [Operand; 2], input: Elem, result: Type) -> Dot {
        let level = target.level;
        let has_pairs = target.allows(FastPath::PackedArithmetic) && a.depth != 0 && result.elem.bits() <= 32;
        let fits_bf16 = input == Elem::BF16 || (input.is_float() && input.bits() == 8);
        let arithmetic = match result.elem {
            _ if has_pairs && fits_bf16 && level == Level::Avx512Bf16 => {
                Arithmetic::Packed(Native::DotPairsBf16, Elem::BF16)
            }
            _ if has_pairs && input == Elem::I8 && bits::size(a.depth) >= 4 && level == Level::Avx512Bf16 => {
                Arithmetic::Packed(Native::DotQuadsI8, Elem::I8)
            }
            _ if has_pairs && input.is_int() && input.bits() <= 16 => {
                Arithmetic::Packed(Native::DotPairsI16, Elem::I16)
            }
            elem if elem.bits().max(input.bits()) == 64 => {
                Arithmetic::Plain(if elem.is_float() { Elem::F64 } else { Elem::I64 })
            }
            elem => Arithmetic::Plain(if elem.is_float() { Elem::F32 } else { Elem::I32 }),
        };
        Dot { operands: [a, b], arithmetic, axes: matrix_axes(result.shape) }
    }

    pub fn sum_elem(&self) -> Elem {
        self.arithmetic.sum()
    }

    /// The bits of the result's rows and of its columns.
    pub fn result_axes(&self) -> [Bits; 2] {
        [self.axes[1], self.axes[2]]
    }

    /// Swapping pays if `b` is too narrow to fill a vector, or if it spares the larger of two transpositions.
    /// Transposed sums cost one more, which only a loop that batches its iterations makes up for.
    pub fn is_better_swapped(&self, target: &Target, exprs: &Exprs, batches: bool) -> bool {
        let [a, b] = self.operands;
        let (rows, columns, lanes) = (bits::size(a.free), bits::size(b.free), target.lanes_of(self.sum_elem()));
        match rows.min(lanes) != columns.min(lanes) {
            _ if !target.allows(FastPath::SwappedOperands) => false,
            true => rows > columns,
            false => batches && b.runs_along_depth(exprs) && (rows < columns || !a.runs_along_depth(exprs)),
        }
    }

    /// Whether the depth of `b` is contiguous, and fills a vector.
    pub fn has_long_depth(&self, target: &Target, exprs: &Exprs) -> bool {
        let b = self.operands[1];
        b.runs_along_depth(exprs) && bits::size(b.depth) >= target.lanes_of(Elem::I32)
    }
}

/// The block of sums that the microkernel holds in registers.
#[derive(Clone, Copy)]
pub struct Blocking {
    pub lanes: u32,
    pub vectors: u32,
    pub rows: u32,
    /// The height of the blocks that take what `rows` leaves over.
    pub fewest_rows: u32,
}

impl Blocking {
    /// Fills the registers with sums, but for one row of vectors, a broadcast and a product.
    fn choose(target: &Target, sum: Elem, height: u32, width: u32) -> Blocking {
        let (lanes, registers) = (target.lanes_of(sum).min(width), target.level.vector_registers());
        let vectors = (width / lanes).min(registers / 8);
        let fewest_rows = (target.costs.microkernel_chains / vectors).min(height);
        let rows = ((registers - vectors - 2) / vectors).min(target.costs.microkernel_rows).min(height);
        let unit = fewest_rows.div_ceil(2).max(2).min(height);
        Blocking { lanes, vectors, rows: rows / unit * unit, fewest_rows }
    }

    pub fn columns(self) -> u32 {
        self.lanes * self.vectors
    }

    /// Half a panel takes the last columns, if that still has enough sums to hide their latency.
    pub fn narrow(self) -> Blocking {
        Blocking { vectors: self.vectors / if self.vectors >= 4 { 2 } else { 1 }, ..self }
    }
}

/// What the loop around a dot allows.
#[derive(Clone, Copy, Default)]
pub struct DotLoop {
    /// Whether the loop only adds to the sums, so that the product may wait for later iterations.
    pub batches: bool,
    /// Whether `a`, and `b`, is the same in every iteration.
    pub is_invariant: [bool; 2],
}

pub struct DotFacts {
    /// What the products are added to.
    pub initial: Expr,
    /// How many rows are needed, if that is a constant.
    pub rows: Option<u32>,
    /// What the launch may write.
    pub written: Origins,
}

/// How a product is made when only a few of its rows are needed.
#[derive(Clone, Copy)]
pub enum FewRows {
    /// Each row is a reduction that reads `b` where it lies.
    Unpacked { most: u32 },
    /// The same for a batch of `iterations`, in long streams along the depth, and for some rows `together`.
    Long { most: u32, together: u32, iterations: Bits },
}

impl FewRows {
    pub fn most(self) -> u32 {
        let (FewRows::Unpacked { most } | FewRows::Long { most, .. }) = self;
        most
    }
}

pub struct DotSchedule {
    /// The operand that is broadcast element by element, and the one that is read as vectors.
    pub roles: [usize; 2],
    pub blocking: Blocking,
    /// The depth of one tile, in words.
    pub words: u32,
    /// How many of those an iteration of the microkernel takes.
    pub unroll: u32,
    /// Whether the loop batches its iterations, and how many are packed before they are multiplied.
    pub batches: bool,
    pub iterations: u32,
    /// For each operand, whether only the loop's first iteration packs it.
    pub packs_once: [bool; 2],
    pub few_rows: FewRows,
    /// Whether the microkernel evaluates the initial sums as it loads them.
    pub folds_initial: bool,
}

impl DotSchedule {
    pub fn choose(
        target: &Target,
        exprs: &Exprs,
        dot: &Dot,
        swapped: bool,
        DotLoop { batches, is_invariant }: DotLoop,
        DotFacts { initial, rows, written }: DotFacts,
    ) -> DotSchedule {
        let (costs, roles) = (&target.costs, if swapped { [1, 0] } else { [0, 1] });
        let [y, x] = roles.map(|index| dot.result_axes()[index]);
        let words = bits::size(dot.operands[0].depth) / dot.arithmetic.parts();
        let bytes = bits::size(dot.axes[0]) * (bits::size(y) + bits::size(x)) * dot.arithmetic.word().bytes();
        let depth = if batches { costs.batched_depth.min(costs.batched_panel_bytes / bytes) } else { 0 };
        let unpacked = match rows {
            _ if !target.allows(FastPath::UnpackedRows) => 0,
            Some(_) => 1,
            None => costs.unpacked_rows,
        };
        let long_rows = batches.then(|| long_rows(target, exprs, dot, rows, written)).flatten();
        DotSchedule {
            roles,
            blocking: Blocking::choose(target, dot.sum_elem(), bits::size(y), bits::size(x)),
            words,
            unroll: words.min(costs.microkernel_unroll),
            batches,
            iterations: 1 << (depth / words).max(1).ilog2(),
            packs_once: is_invariant.map(|same| same && !batches && target.allows(FastPath::InvariantOperand)),
            few_rows: long_rows.unwrap_or(FewRows::Unpacked { most: unpacked }),
            folds_initial: can_fold(target, exprs, initial, x),
        }
    }
}

impl fmt::Display for DotSchedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "microkernel of {}x{}", self.blocking.rows, self.blocking.columns())?;
        let how = if let FewRows::Long { .. } = self.few_rows { "in long streams" } else { "unpacked" };
        list(
            f,
            &[
                (self.roles[0] == 1, "operands swapped"),
                (self.iterations > 1, &format!("batches of {} iterations", self.iterations)),
                (self.packs_once[0], "a packed once"),
                (self.packs_once[1], "b packed once"),
                (self.few_rows.most() > 1, &format!("up to {} rows {how}", self.few_rows.most())),
            ],
        )
    }
}

fn long_rows(target: &Target, exprs: &Exprs, dot: &Dot, rows: Option<u32>, written: Origins) -> Option<FewRows> {
    let (costs, b) = (&target.costs, dot.operands[1]);
    let most = rows.map_or(bits::size(dot.axes[1]), u32::next_power_of_two).min(costs.long_rows);
    let together = costs.long_rows_together;
    let copied = most.min(together) * bits::size(b.depth | b.batch) * dot.sum_elem().bytes();
    let iterations = batch_bits(target, b.batch | b.free | b.depth, costs.long_rows_bytes / copied)?;
    let suits = dot.has_long_depth(target, exprs) && deciding_scalars(exprs, b.value, written).is_some();
    (suits && target.allows(FastPath::LongRows)).then_some(FewRows::Long { most, together, iterations })
}

/// Whether the initial sums are a little arithmetic on scratch that is laid out along `x`, as the sums are.
fn can_fold(target: &Target, exprs: &Exprs, initial: Expr, x: Bits) -> bool {
    let is_plain = |&part: &Expr| match exprs[part].node {
        Node::Index(map) => bits::stretches(x, |low, high| map.keeps_adjacent(low, high)).len() <= 1,
        _ if exprs.as_load(part).is_none() => true,
        _ => exprs.as_array(part).is_some_and(|array| matches!(exprs.stride(array, x), Stride::Known(0 | 1))),
    };
    target.allows(FastPath::FoldedAccumulator)
        && exprs[initial].cost <= target.costs.folded_initial
        && exprs.parts([initial]).iter().all(is_plain)
}

/// The strides of a packed operand, in words.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    pub batch: u32,
    pub free: u32,
    pub depth: u32,
}

impl PanelLayout {
    /// For a panel that is `depth` words deep.
    pub fn choose(target: &Target, exprs: &Exprs, operand: Operand, word: Elem, depth: u32, as_vectors: bool) -> Self {
        let (free, skew) = (bits::size(operand.free), target.costs.panel_skew_bytes);
        let skewed = |words: u32| if words * word.bytes() > 2 * skew { words + skew / word.bytes() } else { words };
        if as_vectors || exprs.natural_bit(operand.value) & operand.free != 0 {
            PanelLayout { batch: skewed(free) * depth, free: 1, depth: skewed(free) }
        } else {
            PanelLayout { batch: skewed(depth) * free, free: skewed(depth), depth: 1 }
        }
    }
}
