//! Copies an operand into the panel that the microkernel reads. Being a nest, the copy absorbs masks,
//! wraparound, conversion and whatever else the operand's expression holds.

use oarlock_ir::{Binary, Cast, Elem, Value};

use super::ahead::Span;
use super::reuse::{Found, Reuse};
use crate::bits::{self, BitMap, Bits};
use crate::emit::{Emitter, Point};
use crate::expr::{Access, Buffer, Expr, Node, Stride};
use crate::nest;
use crate::schedule::{Arithmetic, Operand, PanelLayout};
use crate::target::FastPath;

/// Words in scratch.
#[derive(Clone, Copy)]
pub struct Panel {
    pub start: Expr,
    pub layout: PanelLayout,
}

pub struct Packer {
    operand: Operand,
    arithmetic: Arithmetic,
    pub panel: Panel,
    /// `None` if the operand already lies in scratch as a panel would.
    buffer: Option<Buffer>,
    /// The microkernel reads up to a multiple of this along the free axis.
    granule: u32,
    reuse: Option<Reuse>,
    /// Where the panel begins in the buffer, in words.
    offset: Value,
    /// The place that is likely to be used next, which may have left the core's caches.
    pub next_panel: Option<Span>,
}

pub fn converted(em: &mut Emitter, value: Expr, to: Elem) -> Expr {
    em.exprs.cast(if to.is_float() { Cast::Float } else { Cast::SExt }, value, to)
}

impl Packer {
    /// The panel has room for `iterations` tiles along its depth. Given the extent that every iteration packs, panels
    /// may be cached for later programs.
    pub fn new(
        em: &mut Emitter,
        mut operand: Operand,
        arithmetic: Arithmetic,
        as_vectors: bool,
        iterations: u32,
        granule: u32,
        extent: Option<Value>,
    ) -> Packer {
        let (word, offset) = (arithmetic.word(), em.count(0));
        if arithmetic.is_biased() && !as_vectors {
            operand.value = em.exprs.binary_int(Binary::Xor, operand.value, 128);
        }
        let may_stay = iterations == 1 && em.target.allows(FastPath::OperandInPlace);
        let usable = |panel: &Panel| may_stay && (panel.layout.free == 1 || !as_vectors);
        if let Some(panel) = existing_panel(em, operand, arithmetic).filter(usable) {
            return Packer { operand, arithmetic, panel, buffer: None, granule, reuse: None, offset, next_panel: None };
        }
        let depth = bits::size(word_depth(operand, arithmetic)) * iterations;
        let layout = PanelLayout::choose(&em.target, &em.exprs, operand, word, depth, as_vectors);
        let bytes = u64::from(layout.batch) * u64::from(bits::size(operand.batch) * word.bytes());
        let reuse = extent.and_then(|extent| Reuse::new(em, operand, extent, iterations, bytes));
        let buffer = em.allocate(bytes * reuse.as_ref().map_or(1, |reuse| u64::from(reuse.panels) + 1));
        if reuse.is_some() {
            em.scratch.outlive_program(buffer);
        } else if iterations > 1 {
            em.scratch.outlive_iteration(buffer);
        }
        let first = em.exprs.int(Elem::I64, 0);
        let panel = Panel { start: em.element(buffer, word, first).pointer, layout };
        Packer { operand, arithmetic, panel, buffer: Some(buffer), granule, reuse, offset, next_panel: None }
    }

    /// Moves the panel to its place for this iteration, and returns whether the iteration's tile must be packed.
    pub fn look_up(&mut self, em: &mut Emitter, iteration: Value, uses: Value) -> Value {
        let Some(reuse) = &self.reuse else { return em.b.int(Elem::I1, 1) };
        let Found { place, next_place, is_hit } = reuse.look_up(em, iteration, uses);
        let (words, word_bytes) =
            (self.panel.layout.batch * bits::size(self.operand.batch), self.arithmetic.word().bytes());
        let (first, bytes) = (em.value_at(self.panel.start, &Point::default()), words * word_bytes);
        self.next_panel = Some(Span { start: em.b.add_ptr(first, next_place, bytes), bytes });
        self.offset = em.b.binary_int(Binary::Mul, place, words.into());
        let offset = em.lift(self.offset);
        self.panel.start = em.exprs.add_ptr(self.panel.start, offset, word_bytes);
        em.b.not(is_hit)
    }

    pub fn outlive_iteration(&self, em: &mut Emitter) {
        self.buffer.into_iter().for_each(|buffer| em.scratch.outlive_iteration(buffer));
    }

    /// Fills the panel's `slot`th tile, up to `extent` along the free axis.
    pub fn pack(&self, em: &mut Emitter, slot: Value, extent: Option<Value>, is_prefetched: bool) {
        let Some(buffer) = self.buffer else { return };
        let Operand { value, batch, free, depth } = self.operand;
        let (word, words) = (self.arithmetic.word(), word_depth(self.operand, self.arithmetic));
        let first = em.b.binary_int(Binary::Mul, slot, (bits::size(words) * self.panel.layout.depth).into());
        let first = em.b.binary(Binary::Add, first, self.offset);
        let mask = match extent {
            Some(extent) => em.below(free, extent, self.granule),
            None => em.exprs.truth(true),
        };
        let to = Access { mask, ..self.elements(em, buffer, first, word, words) };

        let runs_along_depth = self.operand.runs_along_depth(&em.exprs);
        let must_transpose = runs_along_depth
            && self.panel.layout.free == 1
            && bits::size(free).min(bits::size(words)) >= em.target.costs.smallest_transpose;
        let value = match self.arithmetic {
            Arithmetic::Plain(elem) => converted(em, value, elem),
            // Neighbours along the depth already lie side by side, so parts that are stored densely are words.
            Arithmetic::Packed(_, part) if runs_along_depth => {
                let value = converted(em, value, part);
                if self.panel.layout.depth == 1 {
                    let parts = self.elements(em, buffer, first, part, depth);
                    return nest::copy(em, Access { mask, ..parts }, value, is_prefetched);
                }
                let parts = em.array(part, &[depth, free, batch]);
                nest::copy(em, Access { mask, ..parts }, value, is_prefetched);
                let index = em.exprs.leaf(Node::Index(BitMap::packing(&[words, free, batch])), Elem::I64);
                let dense = em.element(parts.buffer(), word, index);
                em.exprs.read(dense)
            }
            Arithmetic::Packed(_, part) => {
                let (value, within) = (converted(em, value, part), depth & !words);
                let exprs = &mut em.exprs;
                (0..self.arithmetic.parts()).fold(exprs.int(word, 0), |packed, place| {
                    let one =
                        exprs.reindex(value, &BitMap::moving([(!within, !within)]), place << within.trailing_zeros());
                    let bits = exprs.cast(Cast::Bitcast, one, part.as_int());
                    let bits = exprs.cast(Cast::ZExt, bits, word);
                    let placed = exprs.binary_int(Binary::Shl, bits, (place * part.bits()).into());
                    exprs.binary(Binary::Or, packed, placed)
                })
            }
        };
        if must_transpose {
            nest::store_transposed(em, to, value, [free, words], is_prefetched)
        } else {
            nest::copy(em, to, value, is_prefetched)
        }
    }

    /// The tile that starts at word `first`, as words or, in a panel that is dense along its depth, as their parts.
    fn elements(&self, em: &mut Emitter, buffer: Buffer, first: Value, elem: Elem, depth: Bits) -> Access {
        let (Operand { batch, free, .. }, scale) = (self.operand, self.arithmetic.word().bytes() / elem.bytes());
        let first = em.b.binary_int(Binary::Mul, first, scale.into());
        let mut index = em.lift(first);
        for (axis, stride) in [
            (batch, scale * self.panel.layout.batch),
            (free, scale * self.panel.layout.free),
            (depth, self.panel.layout.depth),
        ] {
            let position = em.exprs.position(axis);
            let offset = em.exprs.binary_int(Binary::Mul, position, stride.into());
            index = em.exprs.binary(Binary::Add, index, offset);
        }
        em.element(buffer, elem, index)
    }
}

/// The bits that count words along the depth.
fn word_depth(operand: Operand, arithmetic: Arithmetic) -> Bits {
    operand.depth & operand.depth << arithmetic.parts().ilog2()
}

fn existing_panel(em: &mut Emitter, operand: Operand, arithmetic: Arithmetic) -> Option<Panel> {
    let access = em.exprs.as_array(operand.value).filter(|access| arithmetic == Arithmetic::Plain(access.elem))?;
    let stride_of = |axis: Bits| {
        let mut strides = bits::each(axis).map(|bit| em.exprs.stride(access, 1 << bit));
        let Some(first) = strides.next() else { return Some(1) };
        let Stride::Known(first) = first else { return None };
        strides
            .zip(1..)
            .all(|(stride, log2)| stride == Stride::Known(first << log2))
            .then(|| u32::try_from(first).ok())?
    };
    let (batch, free, depth) = (stride_of(operand.batch)?, stride_of(operand.free)?, stride_of(operand.depth)?);
    let start = em.exprs.reindex(access.pointer, &BitMap::default(), 0);
    Some(Panel { start, layout: PanelLayout { batch, free, depth } })
}

impl Panel {
    /// The address of the word at these positions of the batch and free axes.
    pub fn address(&self, em: &mut Emitter, word: Elem, batch: Value, free: Value) -> Value {
        let start = em.value_at(self.start, &Point::default());
        let start = em.b.add_ptr(start, batch, self.layout.batch * word.bytes());
        em.b.add_ptr(start, free, self.layout.free * word.bytes())
    }
}
