//! Rows of a few vectors that every program pads, as the ten channels of a group are padded to sixteen.
//!
//! Where masks are slow, such a row costs more to cut than to compute. So the tile is cut once instead, into bands of
//! columns, and each band goes down the rows with several of them to a step.

use oarlock_ir::{Binary, Compare, Control, Value};

use super::axes::can_stack_rows;
use super::row::{HEAVY, bounds_the_index};
use super::{Axes, Nest, Point};
use crate::bits::{self, Bits};
use crate::emitter::Emitter;

/// In vectors.
const WIDEST_ROW: u32 = 4;
const FEWEST_ROWS: u32 = 16;
/// Up to this many columns that are left over get a narrower band.
const NARROW_BAND: i64 = 2;

impl Emitter {
    /// Emits `nest` in bands, if it suits. The last band moves back to overlap the one before.
    pub(super) fn in_bands(&mut self, nest: &Nest, axes: &Axes) -> Option<()> {
        let (exprs, &rows) = (&mut self.exprs, axes.outer.last()?);
        let suits = !self.level.has_free_masks()
            && (2 * axes.lanes..=WIDEST_ROW * axes.lanes).contains(&bits::size(axes.row))
            && bits::size(rows) >= FEWEST_ROWS
            && i64::from(axes.lanes) > NARROW_BAND
            && axes.minor.is_empty()
            && nest.reductions.is_empty()
            && nest.cost(exprs, axes) > HEAVY
            && nest.is_repeatable(exprs)
            && can_stack_rows(exprs, nest, axes.row, rows);
        let masks: Vec<_> = nest.stores.iter().filter(|_| suits).map(|store| exprs.conjuncts(store.to.mask)).collect();
        let bound = masks.first()?.iter().copied().find(|&part| {
            let is_shared = masks.iter().all(|mask| mask.contains(&part));
            is_shared && exprs[part].bits == axes.row && bounds_the_index(exprs, part, axes)
        })?;

        let (extent, lanes) = (self.extent(bound, axes.row), i64::from(axes.lanes));
        let rounded = self.b.binary_int(Binary::Add, extent, lanes - NARROW_BAND - 1);
        let covered = self.b.binary_int(Binary::And, rounded, -lanes);
        let bounds = [self.count(0), covered, self.count(lanes)];
        self.repeat(bounds, &[], |em, start, _| {
            em.band(nest, axes.row, [start, extent], lanes);
            vec![]
        });
        let has_rest = self.b.compare(Compare::SLt, covered, extent);
        self.when(has_rest, |em| em.band(nest, axes.row, [covered, extent], NARROW_BAND));
        Some(())
    }

    /// `width` columns from `start`, or the last ones before `extent`.
    fn band(&mut self, nest: &Nest, row: Bits, [start, extent]: [Value; 2], width: i64) {
        let last = self.b.binary_int(Binary::Sub, extent, width);
        let start = self.b.binary(Binary::SMin, start, last);
        let start = Point::default().with(row, self.b.binary_int(Binary::SMax, start, 0));
        let beyond: Bits = bits::each(row).skip(width.ilog2() as usize).map(|bit| 1 << bit).sum();
        let mut band = Nest { domain: nest.domain & !beyond, ..nest.clone() };
        band.map_roots(|root| self.shift(root, &start, beyond));
        self.nest(band);
    }
}
