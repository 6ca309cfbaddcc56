//! Emits a nest as bands of columns.

use oarlock_ir::{Binary, Compare, Control, Value};

use crate::bits::{self, Bits};
use crate::emit::{Emitter, Point};
use crate::schedule::{Bands, Nest};

/// The last band moves back to overlap the one before.
pub fn emit(em: &mut Emitter, nest: &Nest, row: Bits, bands: &Bands) {
    em.decided(nest.loc, format!("bands of {} columns", bands.width));
    let (extent, lanes, narrow) = (em.extent(bands.bound, row), i64::from(bands.width), i64::from(bands.narrow_width));
    let rounded = em.b.binary_int(Binary::Add, extent, lanes - narrow - 1);
    let covered = em.b.binary_int(Binary::And, rounded, -lanes);
    let bounds = [em.count(0), covered, em.count(lanes)];
    em.repeat(bounds, &[], |em, start, _| {
        band(em, nest, row, [start, extent], lanes);
        vec![]
    });
    let has_rest = em.b.compare(Compare::SLt, covered, extent);
    em.when(has_rest, |em| band(em, nest, row, [covered, extent], narrow));
}

/// `width` columns from `start`, or the last ones before `extent`.
fn band(em: &mut Emitter, nest: &Nest, row: Bits, [start, extent]: [Value; 2], width: i64) {
    let last = em.b.binary_int(Binary::Sub, extent, width);
    let start = em.b.binary(Binary::SMin, start, last);
    let start = Point::default().with(row, em.b.binary_int(Binary::SMax, start, 0));
    let beyond: Bits = bits::each(row).skip(width.ilog2() as usize).map(|bit| 1 << bit).sum();
    let mut band = Nest { domain: nest.domain & !beyond, ..nest.clone() };
    band.map_roots(|root| em.shift(root, &start, beyond));
    super::emit(em, band);
}
