//! `dot`: operands are packed by ordinary fused nests, then multiplied by a register microkernel.
//!
//! One operand is read as vectors and the other is broadcast element by element. Normally `b` gives the vectors;
//! *swapped*, `a` does and the sums are kept transposed. A product with only a row or two in use skips packing.

mod ahead;
mod kernel;
mod long_rows;
mod pack;
mod reuse;
mod rows;
mod strips;

use oarlock_abi::Level;
use oarlock_ir::{Binary, Compare, Control, Elem, Native, Shape, Type, Value};

use self::ahead::Lines;
use self::kernel::{Blocking, Product, most_unrolled};
use self::long_rows::LongRows;
use self::pack::Packer;
use crate::bits::{self, Bits};
use crate::emitter::Emitter;
use crate::expr::{Access, Expr};
use crate::waiting::Progress;

/// The most that the panels of a loop's merged turns may take, so as to stay in a core's second-level cache.
const MERGED_BYTES: u32 = 256 << 10;
/// Up to this many rows are multiplied without packing, whatever the layout of `b`.
const FEW_ROWS: u32 = 2;

/// About how many words of depth the merged turns add up to. The microkernel's columns, at that depth, should stay
/// in the first-level cache. They are widest on AVX-512, whose early CPUs have only 32 KiB.
fn merged_depth(level: Level) -> u32 {
    if level == Level::Avx512 { 64 } else { 128 }
}

/// A tile, and which bits of its index are which axis.
#[derive(Clone, Copy)]
pub struct Operand {
    value: Expr,
    batch: Bits,
    /// The axis that the result has too.
    free: Bits,
    /// The axis that is summed over.
    depth: Bits,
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

    /// A position of the depth from which on the operand is zero, if a mask says so.
    fn nonzero_depth(&self, em: &mut Emitter) -> Option<Value> {
        let (exprs, depth) = (&mut em.exprs, self.depth);
        let (off, loads) = (exprs.truth(false), exprs.loads([self.value]));
        let masks: Vec<Expr> = loads.iter().flat_map(|load| exprs.conjuncts(load.mask)).collect();
        let mask = masks.into_iter().find(|&mask| {
            let padding = exprs.replace(self.value, &[(mask, off)]);
            exprs[mask].bits != 0 && exprs[mask].bits & !depth == 0 && exprs.bits_of(padding) == Some(0)
        })?;
        Some(em.extent(mask, depth))
    }

    fn runs_along_depth(&self, em: &Emitter) -> bool {
        em.exprs.natural_bit(self.value) & self.depth != 0
    }
}

/// How the microkernel multiplies.
#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    Plain(Elem),
    /// Each 32-bit word holds several neighbours along the depth, of this type.
    Packed(Native, Elem),
}

impl Arithmetic {
    fn word(self) -> Elem {
        if let Arithmetic::Plain(elem) = self { elem } else { Elem::I32 }
    }

    /// How many elements a word holds.
    fn parts(self) -> u32 {
        if let Arithmetic::Packed(_, part) = self { 4 / part.bytes() } else { 1 }
    }

    /// The instruction takes one side unsigned. So the scalars are packed plus 128, and the excess is taken off.
    fn is_biased(self) -> bool {
        matches!(self, Arithmetic::Packed(Native::DotQuadsI8, _))
    }

    fn sum(self) -> Elem {
        if let Arithmetic::Packed(Native::DotPairsBf16, _) = self { Elem::F32 } else { self.word() }
    }
}

/// The loop that a dot is in.
#[derive(Clone, Copy)]
pub struct Turn {
    pub progress: Progress,
    /// Whether the loop only adds to the sums, so that the product may wait for later turns.
    pub merges: bool,
    /// Whether `a`, and `b`, is the same in every turn.
    pub is_invariant: [bool; 2],
}

/// The part of a result that matters.
pub struct Needed {
    /// Of its rows and of its columns.
    pub extents: [Value; 2],
    /// Masks that depend on both, such as a causal one.
    pub slanted: Vec<Expr>,
}

pub struct Dot {
    operands: [Operand; 2],
    arithmetic: Arithmetic,
    /// The result's batch, row and column bits.
    axes: [Bits; 3],
}

impl Dot {
    pub fn new(level: Level, a: Operand, b: Operand, input: Elem, result: Type) -> Dot {
        let has_pairs = a.depth != 0 && result.elem.bits() <= 32;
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
    /// Transposed sums cost one more, which only a loop that merges its turns makes up for.
    pub fn is_better_swapped(&self, em: &Emitter, merges: bool) -> bool {
        let [a, b] = self.operands;
        let (rows, columns, lanes) = (bits::size(a.free), bits::size(b.free), em.lanes_of(self.sum_elem()));
        if rows.min(lanes) != columns.min(lanes) {
            return rows > columns;
        }
        merges && b.runs_along_depth(em) && (rows < columns || !a.runs_along_depth(em))
    }

    pub fn new_sums(&self, em: &mut Emitter, swapped: bool) -> Access {
        let [batch, rows, columns] = self.axes;
        em.array(self.sum_elem(), &if swapped { [rows, columns, batch] } else { [columns, rows, batch] })
    }

    /// How many of a tile's `words` of depth to multiply. Beyond them both operands are masked to zero.
    fn nonzero_words(&self, em: &mut Emitter, words: u32) -> Value {
        let [Some(a), Some(b)] = self.operands.map(|operand| operand.nonzero_depth(em)) else { return em.count(words) };
        let (depth, step) = (em.b.binary(Binary::UMax, a, b), i64::from(words.min(most_unrolled(em.level))));
        let granule = step * i64::from(self.arithmetic.parts());
        let depth = em.b.binary_int(Binary::Add, depth, granule - 1);
        let steps = em.b.binary_int(Binary::UDiv, depth, granule);
        em.b.binary_int(Binary::Mul, steps, step)
    }

    /// Stores `initial + a × b` in `sums`, at least where that is needed.
    pub fn emit(
        &self,
        em: &mut Emitter,
        initial: Expr,
        sums: Access,
        swapped: bool,
        Needed { extents, slanted }: Needed,
        turn: Option<Turn>,
    ) {
        let (scalars, vectors) = if swapped { (1, 0) } else { (0, 1) };
        let [y, x] = [scalars, vectors].map(|index| self.result_axes()[index]);
        let blocking = Blocking::new(em, self.sum_elem(), bits::size(y), bits::size(x));
        let words = bits::size(self.operands[0].depth) / self.arithmetic.parts();
        let merging = turn.filter(|turn| turn.merges);
        let bytes = bits::size(self.axes[0]) * (bits::size(y) + bits::size(x)) * self.arithmetic.word().bytes();
        let turns =
            merging.map_or(1, |_| 1 << (merged_depth(em.level).min(MERGED_BYTES / bytes) / words).max(1).ilog2());
        let mut packers = [0, 1].map(|index| {
            let granule = if index == vectors { blocking.columns() } else { blocking.fewest_rows };
            let extent = merging.map(|_| extents[index]);
            Packer::new(em, self.operands[index], self.arithmetic, index == vectors, turns, granule, extent)
        });

        let (zero, mut changing) = (em.count(0), vec![0, 1]);
        if let Some(turn) = turn.filter(|turn| !turn.merges) {
            let is_first = em.b.compare_int(Compare::Eq, turn.progress.number, 0);
            for index in changing.extract_if(.., |index| turn.is_invariant[*index]) {
                packers[index].outlive_turn(em);
                em.when(is_first, |em| packers[index].pack(em, zero, None));
            }
        }

        let long_rows = merging.and_then(|turn| LongRows::new(em, self, extents[0], turn));
        let few = match &long_rows {
            Some(long_rows) => long_rows.most_rows,
            None if em.b.bits_of(extents[0]).is_some() => 1,
            None => FEW_ROWS,
        };
        let is_few = em.b.compare_int(Compare::SLt, extents[0], i64::from(few) + 1);
        let work = em.work;
        em.branch(is_few, |em, is_few| {
            if is_few {
                match &long_rows {
                    Some(long_rows) => long_rows.emit(em, sums),
                    None => self.emit_rows(em, initial, sums, extents[0], merging),
                }
                return vec![];
            }
            let (slot, due) = match merging {
                Some(Turn { progress, .. }) => (progress.slot(em, turns), progress.is_due(em, turns)),
                None => (zero, em.b.int(Elem::I1, 1)),
            };
            let (mut ahead, mut kept) = (vec![], vec![]);
            for &index in &changing {
                let lines = turn.and_then(|turn| Lines::new(em, self.operands[index].value, turn, slot, turns));
                let needed =
                    packers[index].look_up(em, turn.map_or(zero, |turn| turn.progress.number), extents[1 - index]);
                em.when(needed, |em| {
                    em.nests_prefetch = lines.is_none();
                    packers[index].pack(em, slot, Some(extents[index]));
                    lines.iter().for_each(|lines| lines.record(em, slot));
                    em.nests_prefetch = true;
                });
                ahead.extend(lines.map(|lines| (lines, needed)));
                kept.extend(packers[index].next_panel);
            }
            let (before, own) = (em.b.binary_int(Binary::Mul, slot, words.into()), self.nonzero_words(em, words));
            let product = Product {
                arithmetic: self.arithmetic,
                scalars: packers[scalars].panel,
                vectors: packers[vectors].panel,
                depth: em.b.binary(Binary::Add, before, own),
                depth_step: words.min(most_unrolled(em.level)),
                most_depth: words * turns,
                axes: [self.axes[0], y, x],
                extents: [extents[scalars], extents[vectors]],
                slanted: &slanted,
                initial,
                sums,
                ahead,
                kept,
            };
            em.when(due, |em| product.emit(em, blocking));
            vec![]
        });
        let size = u64::from(bits::size(self.axes.iter().sum()));
        em.work = work + 64 + size * u64::from(words) / u64::from(2 * em.lanes_of(self.sum_elem()));
    }
}
