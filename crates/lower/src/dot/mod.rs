//! `dot`: operands are packed by ordinary fused nests, then multiplied by a register microkernel.

mod ahead;
mod kernel;
mod long_rows;
mod pack;
mod reuse;
mod rows;
mod strips;

use oarlock_ir::{Binary, Compare, Control, Elem, Value};

use self::ahead::Lines;
use self::kernel::Product;
use self::long_rows::LongRows;
use self::pack::Packer;
use crate::bits;
use crate::emit::{Emitter, Progress};
use crate::expr::{Access, Expr};
use crate::schedule::{Dot, DotSchedule, FewRows, Operand};
use crate::target::FastPath;

/// The part of a result that matters.
pub struct Needed {
    /// Of its rows and of its columns.
    pub extents: [Value; 2],
    /// Masks that depend on both, such as a causal one.
    pub diagonal: Vec<Expr>,
}

pub fn new_sums(em: &mut Emitter, dot: &Dot, swapped: bool) -> Access {
    let [batch, rows, columns] = dot.axes;
    em.array(dot.sum_elem(), &if swapped { [rows, columns, batch] } else { [columns, rows, batch] })
}

/// Stores `initial + a × b` in `sums`, at least where that is needed. `progress` is that of the loop that it is in.
pub fn emit(
    em: &mut Emitter,
    dot: &Dot,
    schedule: &DotSchedule,
    initial: Expr,
    sums: Access,
    Needed { extents, diagonal }: Needed,
    progress: Option<Progress>,
) {
    let DotSchedule { roles: [scalars, vectors], blocking, words, iterations, .. } = *schedule;
    em.decided(em.b.loc, format!("dot: {schedule}"));
    let batching = progress.filter(|_| schedule.batches);
    let mut packers = [0, 1].map(|index| {
        let granule = if index == vectors { blocking.columns() } else { blocking.fewest_rows };
        let extent = batching.map(|_| extents[index]);
        Packer::new(em, dot.operands[index], dot.arithmetic, index == vectors, iterations, granule, extent)
    });

    let (zero, mut changing) = (em.count(0), vec![0, 1]);
    if let Some(progress) = progress.filter(|_| !schedule.batches) {
        let is_first = em.b.compare_int(Compare::Eq, progress.number, 0);
        for index in changing.extract_if(.., |index| schedule.packs_once[*index]) {
            packers[index].outlive_iteration(em);
            em.when(is_first, |em| packers[index].pack(em, zero, None, false));
        }
    }

    let is_few = em.b.compare_int(Compare::SLt, extents[0], i64::from(schedule.few_rows.most()) + 1);
    let work = em.work;
    em.branch(is_few, |em, is_few| {
        if is_few {
            match (schedule.few_rows, batching) {
                (FewRows::Long { most, together, iterations }, Some(progress)) => {
                    LongRows { dot, count: extents[0], most, together }.emit(em, sums, iterations, progress);
                }
                _ => rows::emit(em, dot, initial, sums, extents, batching),
            }
            return vec![];
        }
        let (slot, due) = match batching {
            Some(progress) => (progress.slot(em, iterations), progress.is_due(em, iterations)),
            None => (zero, em.b.int(Elem::I1, 1)),
        };
        let (mut ahead, mut cached) = (vec![], vec![]);
        for &index in &changing {
            let fetching = progress.filter(|_| em.target.allows(FastPath::PanelPrefetch));
            let lines = fetching.and_then(|it| Lines::new(em, dot.operands[index].value, it, slot, iterations));
            let needed = packers[index].look_up(em, progress.map_or(zero, |it| it.number), extents[1 - index]);
            em.when(needed, |em| {
                packers[index].pack(em, slot, Some(extents[index]), lines.is_some());
                lines.iter().for_each(|lines| lines.record(em, slot));
            });
            ahead.extend(lines.map(|lines| (lines, needed)));
            cached.extend(packers[index].next_panel);
        }
        let (before, own) = (em.b.binary_int(Binary::Mul, slot, words.into()), nonzero_words(em, dot, schedule));
        let product = Product {
            arithmetic: dot.arithmetic,
            scalars: packers[scalars].panel,
            vectors: packers[vectors].panel,
            depth: em.b.binary(Binary::Add, before, own),
            depth_step: schedule.unroll,
            most_depth: words * iterations,
            axes: [dot.axes[0], dot.result_axes()[scalars], dot.result_axes()[vectors]],
            extents: [extents[scalars], extents[vectors]],
            diagonal: &diagonal,
            initial,
            folds_initial: schedule.folds_initial,
            sums,
            ahead,
            cached,
        };
        em.when(due, |em| product.emit(em, blocking));
        vec![]
    });
    let size = u64::from(bits::size(dot.axes.iter().sum()));
    em.work = work + 64 + size * u64::from(words) / u64::from(2 * em.target.lanes_of(dot.sum_elem()));
}

/// How many of a tile's words of depth to multiply. Beyond them both operands are masked to zero.
fn nonzero_words(em: &mut Emitter, dot: &Dot, schedule: &DotSchedule) -> Value {
    let (depths, skips) = (dot.operands.map(|it| nonzero_depth(em, it)), em.target.allows(FastPath::ZeroDepth));
    let ([Some(a), Some(b)], true) = (depths, skips) else { return em.count(schedule.words) };
    let (depth, step) = (em.b.binary(Binary::UMax, a, b), i64::from(schedule.unroll));
    let granule = step * i64::from(dot.arithmetic.parts());
    let depth = em.b.binary_int(Binary::Add, depth, granule - 1);
    let steps = em.b.binary_int(Binary::UDiv, depth, granule);
    em.b.binary_int(Binary::Mul, steps, step)
}

/// A position of the depth from which on the operand is zero, if a mask says so.
fn nonzero_depth(em: &mut Emitter, operand: Operand) -> Option<Value> {
    let (exprs, depth) = (&mut em.exprs, operand.depth);
    let (off, loads) = (exprs.truth(false), exprs.loads([operand.value]));
    let masks: Vec<Expr> = loads.iter().flat_map(|load| exprs.conjuncts(load.mask)).collect();
    let mask = masks.into_iter().find(|&mask| {
        let padding = exprs.replace(operand.value, &[(mask, off)]);
        exprs[mask].bits != 0 && exprs[mask].bits & !depth == 0 && exprs.bits_of(padding) == Some(0)
    })?;
    Some(em.extent(mask, depth))
}
