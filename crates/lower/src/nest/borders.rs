//! Computes the masks of a stencil's borders once for all its rows.

use oarlock_ir::{Binary, Cast, Compare, Elem};
use rustc_hash::FxHashMap;

use crate::emit::Emitter;
use crate::expr::Expr;
use crate::schedule::Nest;

/// Each load's `borders` become one array of words, whose signs a masked load takes as they are.
pub fn tabulate(em: &mut Emitter, nest: &mut Nest, borders: &[Expr]) {
    let (mut tables, mut masks) = (FxHashMap::default(), vec![]);
    for load in if borders.is_empty() { vec![] } else { em.exprs.loads(nest.roots()) } {
        let (own, others): (Vec<Expr>, _) = em
            .exprs
            .conjuncts(load.mask)
            .into_iter()
            .partition(|&part| borders.contains(&em.exprs.as_not(part).unwrap_or(part)));
        let Some(inside) = own.into_iter().reduce(|all, part| em.exprs.binary(Binary::And, all, part)) else {
            continue;
        };
        let looked_up = *tables.entry(inside).or_insert_with(|| {
            let (table, words) =
                (em.array(Elem::I32, &[em.exprs[inside].bits]), em.exprs.cast(Cast::SExt, inside, Elem::I32));
            super::store(em, table, words);
            let (words, zero) = (em.exprs.read(table), em.exprs.int(Elem::I32, 0));
            em.exprs.compare(Compare::SLt, words, zero)
        });
        masks
            .push((load.mask, others.into_iter().fold(looked_up, |all, part| em.exprs.binary(Binary::And, all, part))));
    }
    nest.map_roots(|root| em.exprs.replace(root, &masks));
}
