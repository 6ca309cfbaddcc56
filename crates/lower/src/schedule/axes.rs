//! Chooses a nest's loops: which bits of the index lie across the lanes of a vector, and which are counted.

use std::fmt;

use oarlock_ir::{Binary, Elem, Pointwise};
use rustc_hash::FxHashSet;

use super::Nest;
use crate::bits::{self, BitMap, Bits};
use crate::expr::{Access, Data, Expr, Exprs, Node, Stride};
use crate::target::{FastPath, Target};

/// Each set of bits is one that every index in the nest keeps together, so indices are affine along it.
#[derive(Clone, Debug, Default)]
pub struct Axes {
    /// The scalar loops, outermost first.
    pub outer: Vec<Bits>,
    /// The vector loop.
    pub row: Bits,
    /// Axes too narrow to fill a vector. They lie whole in its low lanes, the first lowest.
    pub minor: Vec<Bits>,
    pub lanes: u32,
}

impl Axes {
    pub fn along(row: Bits, lanes: u32) -> Axes {
        Axes { row, lanes, ..Axes::default() }
    }

    pub fn choose(target: &Target, exprs: &Exprs, nest: &Nest) -> Axes {
        let stacked = target.costs.stacked_rows;
        let (mut sets, accesses) = (affine_sets(target, exprs, nest), nest.accesses(exprs));
        let cost = |set: Bits| {
            let each = accesses.iter().enumerate();
            each.map(|(index, &access)| access_cost(target, exprs, access, set, index < nest.stores.len())).sum::<u32>()
        };
        let Some(best) = (0..sets.len()).min_by_key(|&index| cost(sets[index])) else { return Axes::along(0, 1) };

        let mut width = target.lanes_of(widest_data(exprs, nest));
        let (mut row, mut minor) = (sets.remove(best), vec![]);
        let mut filled = bits::size(row);
        let next_set = |sets: &[Bits], row: Bits| {
            // All lanes of a vector go to one result of a reduction, or each to its own.
            let alike = |index: &usize| (sets[*index] & nest.reduced == 0) == (row & nest.reduced == 0);
            (0..sets.len()).filter(alike).min_by_key(|&index| (sets[index] < row, index))
        };
        // One lock covers only a contiguous stretch.
        let next_set = |sets: &[Bits], row: Bits| next_set(sets, row).filter(|_| !nest.is_locked());
        let stacks = |next: usize| bits::size(sets[next]) >= stacked && can_stack_rows(exprs, nest, row, sets[next]);
        if (width / 2..=width).contains(&filled)
            && !target.has_free_masks()
            && target.allows(FastPath::StackedRows)
            && next_set(&sets, row).is_some_and(stacks)
        {
            width = width.max(filled * stacked);
        }
        while filled < width
            && target.allows(FastPath::NarrowAxes)
            && let Some(next) = next_set(&sets, row)
        {
            minor.push(std::mem::replace(&mut row, sets.remove(next)));
            filled *= bits::size(row);
        }
        sets.reverse();
        Axes { outer: sets, row, minor, lanes: filled.min(width) }
    }

    /// Whether the indices of `expr`, which is no part of the nest, are affine along these axes too.
    pub fn can_evaluate(&self, exprs: &Exprs, expr: Expr) -> bool {
        exprs.parts([expr]).into_iter().all(|part| match exprs[part].node {
            Node::Index(map) => bits::stretches(self.row, |low, high| map.keeps_adjacent(low, high)).len() <= 1,
            _ => true,
        })
    }

    pub fn minor_bits(&self) -> Bits {
        self.minor.iter().sum()
    }

    /// How many lanes each position of the row has.
    pub fn minor_lanes(&self) -> u32 {
        bits::size(self.minor_bits())
    }

    /// How many positions of the row a vector holds.
    pub fn positions(&self) -> u32 {
        self.lanes / self.minor_lanes()
    }

    /// What `map` adds for each minor lane.
    pub fn minor_offsets(&self, map: &BitMap) -> Vec<i64> {
        let to_index: BitMap = BitMap::packing(&self.minor).pairs().map(|(bit, place)| (place, bit)).collect();
        (0..self.minor_lanes()).map(|lane| map.apply(to_index.apply(lane)).into()).collect()
    }
}

impl fmt::Display for Axes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let rows: u32 = self.outer.iter().map(|&set| bits::size(set)).product();
        write!(f, "{rows} x {}", bits::size(self.row))?;
        if !self.minor.is_empty() {
            write!(f, " x {}", self.minor_lanes())?;
        }
        write!(f, " in vectors of {}", self.lanes)
    }
}

/// Whether every access would stay a few plain vectors if a step took several `rows`.
pub(super) fn can_stack_rows(exprs: &Exprs, nest: &Nest, row: Bits, rows: Bits) -> bool {
    use Stride::{Known, Runtime};
    let stays_plain = |access: Access| {
        let strides = (exprs.stride(access, row), exprs.stride(access, rows));
        matches!(strides, (Known(1), Known(_) | Runtime) | (Known(0), Known(0 | 1)))
            && exprs
                .parts([access.pointer])
                .into_iter()
                .all(|part| exprs[part].bits & row == 0 || is_affine(exprs, part))
            && is_separable(exprs, access.mask, row)
    };
    !nest.reduces_across(row) && nest.extent.is_none() && nest.accesses(exprs).into_iter().all(stays_plain)
}

fn is_affine(exprs: &Exprs, part: Expr) -> bool {
    use Pointwise::{AddPtr, Cast};
    matches!(
        exprs[part].node,
        Node::Index(_) | Node::Map(AddPtr(_) | Cast(_) | Pointwise::Binary(Binary::Add | Binary::Sub))
    )
}

/// Whether `mask` reads no memory, and each of its conditions is on the `row` alone or not on it at all.
fn is_separable(exprs: &Exprs, mask: Expr, row: Bits) -> bool {
    let Data { bits, has_load, .. } = exprs[mask];
    match exprs.as_map(mask, Pointwise::Binary(Binary::And)) {
        Some(both) => both.iter().all(|&part| is_separable(exprs, part, row)),
        None => !has_load && (bits & row == 0 || bits & !row == 0),
    }
}

/// Cuts the domain into sets, lowest first, that no index or reduction of the nest takes apart.
pub fn affine_sets(target: &Target, exprs: &Exprs, nest: &Nest) -> Vec<Bits> {
    let roots =
        nest.roots().into_iter().chain(nest.writes().into_iter().flat_map(|access| [access.pointer, access.mask]));
    let as_index = |part| if let Node::Index(map) = exprs[part].node { Some(map) } else { None };
    let maps: Vec<BitMap> = exprs.parts(roots).into_iter().filter_map(as_index).collect();
    // An axis that may end early gets a loop of its own, unless the rest would not fill a row.
    let limited = nest
        .extent
        .map(|(axis, _)| axis)
        .filter(|axis| bits::size(nest.domain & !axis) >= target.costs.shortest_bounded_row)
        .unwrap_or(0);
    bits::stretches(nest.domain, |low, high| {
        [nest.reduced, limited].iter().all(|set| set >> low & 1 == set >> high & 1)
            && maps.iter().all(|map| map.keeps_adjacent(low, high))
    })
}

/// The relative cost of an access when lanes lie along `set`.
fn access_cost(target: &Target, exprs: &Exprs, access: Access, set: Bits, is_store: bool) -> u32 {
    let contiguous_elsewhere = || exprs.contiguous_bit(access) != 0;
    let costs = &target.costs;
    match exprs.stride(access, set) {
        Stride::Known(1) => costs.access_contiguous,
        Stride::Known(0) if !is_store => costs.access_contiguous,
        Stride::Known(by) if by != 0 && (-costs.small_stride..=costs.small_stride).contains(&by) => {
            costs.access_shuffled
        }
        _ if contiguous_elsewhere() && !is_store => costs.access_transposed,
        Stride::Runtime if !contiguous_elsewhere() => costs.access_guarded,
        _ => costs.access_scattered,
    }
}

/// The type that decides how many lanes fit a register. Narrow types take more lanes if they are only copied, or are
/// integers all the way.
fn widest_data(exprs: &Exprs, nest: &Nest) -> Elem {
    let mut pending: Vec<Expr> = nest.stores.iter().map(|store| store.value).collect();
    let (mut seen, mut widest) = (FxHashSet::default(), nest.stores.iter().map(|store| store.to.elem.as_int()).max());
    while let Some(part) = pending.pop() {
        let data = &exprs[part];
        if data.bits == 0 || !seen.insert(part) {
            continue;
        }
        let is_load = exprs.as_load(part).is_some();
        widest = widest.max(Some(if data.elem.is_float() && !is_load { Elem::I32 } else { data.elem.as_int() }));
        pending.extend(data.args.iter().filter(|_| !is_load));
    }
    widest.filter(|_| nest.reductions.is_empty()).map_or(Elem::I32, |elem| elem.min(Elem::I32))
}
