//! Reads of an op's buffers before anything has written them. A write marks its bytes, and a read looks for the marks.

use oarlock_abi::SiteKind;
use oarlock_ir::{Binary, Builder, Compare, Control, TileOp};

use super::access::{Access, is_given, load};

pub fn check(b: &mut Builder, &Access { address, mask, elem, ref storages }: &Access, reads: bool) {
    for &(param, storage) in storages {
        let has_marks = is_given(b, storage.marks);
        b.when(has_marks, |b| {
            let inside = if storages.len() > 1 { storage.holds(b, address, elem) } else { mask };
            let (cells, mask) = (storage.cells(b, storage.marks, address, 1), b.binary(Binary::And, mask, inside));
            let marked = b.int(b.ty(address).with_elem(elem.as_int()), -1);
            if !reads {
                return b.effect(TileOp::Store, &[cells, marked, mask]);
            }
            let marks = load(b, cells, mask, marked);
            let is_unwritten = b.compare_int(Compare::Eq, marks, 0);
            b.effect(TileOp::Report(SiteKind::Unwritten { param, bytes: elem.bytes() }), &[is_unwritten, address]);
        });
    }
}
