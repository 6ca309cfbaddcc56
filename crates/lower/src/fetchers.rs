//! Of the nests that read one tile, chooses the one that fetches the next.
//!
//! The costliest has the most time to hide that in. Which one that is shows only once all have been emitted, so a
//! kernel is lowered again if it was not the first.

use crate::expr::Expr;

#[derive(Default)]
pub struct Fetchers {
    /// The tile's pointers and the nest's cost, for each offer so far.
    offers: Vec<(Expr, u32)>,
    /// Which offers to accept, if an earlier lowering has found that out.
    accepted: Option<Vec<bool>>,
}

impl Fetchers {
    /// Whether a nest of this cost should fetch the successor of the tile at `pointer`.
    pub fn offer(&mut self, pointer: Expr, cost: u32) -> bool {
        let is_first = self.offers.iter().all(|offer| offer.0 != pointer);
        let known = self.accepted.as_ref().and_then(|accepted| accepted.get(self.offers.len()).copied());
        self.offers.push((pointer, cost));
        known.unwrap_or(is_first)
    }

    /// For another lowering of the same kernel, unless each tile's first offer was its best.
    pub fn improved(&self) -> Option<Fetchers> {
        let for_tile = |pointer: Expr| (0..self.offers.len()).filter(move |&index| self.offers[index].0 == pointer);
        let best = |pointer: Expr| for_tile(pointer).rev().max_by_key(|&index| self.offers[index].1);
        let accepted = self.offers.iter().enumerate().map(|(index, offer)| best(offer.0) == Some(index)).collect();
        let differs = self.offers.iter().any(|offer| best(offer.0) != for_tile(offer.0).next());
        differs.then_some(Fetchers { offers: vec![], accepted: Some(accepted) })
    }
}
