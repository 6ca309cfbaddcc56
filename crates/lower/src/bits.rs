//! Index maps as moves of bits.
//!
//! Every dimension is a power of two, so a row-major index is its axes' bits side by side. A reshape leaves
//! them as they are, and a transpose, broadcast, join or split only moves, adds or drops some.

use std::ops::Range;

/// A set of bits of a row-major index.
pub type Bits = u32;

pub fn range(bits: Range<u32>) -> Bits {
    ((1u64 << bits.end) - (1u64 << bits.start)) as Bits
}

/// The members, lowest first.
pub fn each(bits: Bits) -> impl Iterator<Item = u32> + Clone {
    (0..Bits::BITS).filter(move |bit| bits >> bit & 1 == 1)
}

/// How many positions these bits tell apart.
pub fn size(bits: Bits) -> u32 {
    1 << bits.count_ones()
}

/// The first `count` members.
pub fn lowest(bits: Bits, count: u32) -> Bits {
    each(bits).take(count as usize).map(|bit| 1 << bit).sum()
}

/// Each index that has only these bits, in order.
pub fn positions(bits: Bits) -> impl Iterator<Item = Bits> {
    (0..size(bits)).map(move |position| BitMap::moving([(!0, bits)]).apply(position))
}

/// Sends some bits of an index to distinct places, and drops the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BitMap([Option<u8>; Bits::BITS as usize]);

impl BitMap {
    /// Packs the sets side by side, the first lowest.
    pub fn packing(sets: &[Bits]) -> BitMap {
        sets.iter().flat_map(|&bits| each(bits)).zip(0..).collect()
    }

    /// Sends the members of each `from` to those of its `to`, in order.
    pub fn moving(moves: impl IntoIterator<Item = (Bits, Bits)>) -> BitMap {
        moves.into_iter().flat_map(|(from, to)| each(from).zip(each(to))).collect()
    }

    pub fn get(&self, bit: u32) -> Option<u32> {
        self.0[bit as usize].map(u32::from)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..Bits::BITS).filter_map(|bit| Some((bit, self.get(bit)?)))
    }

    pub fn sources(&self) -> Bits {
        self.pairs().map(|(bit, _)| 1 << bit).sum()
    }

    pub fn apply(&self, index: Bits) -> Bits {
        self.pairs().map(|(from, to)| (index >> from & 1) << to).sum()
    }

    /// Whether `high` lands just above `low`, or both are dropped.
    pub fn keeps_adjacent(&self, low: u32, high: u32) -> bool {
        self.get(low).map(|place| place + 1) == self.get(high)
    }
}

impl FromIterator<(u32, u32)> for BitMap {
    fn from_iter<I: IntoIterator<Item = (u32, u32)>>(pairs: I) -> BitMap {
        let mut map = BitMap::default();
        pairs.into_iter().for_each(|(from, to)| map.0[from as usize] = Some(to as u8));
        map
    }
}

/// Cuts `bits` into the longest stretches, lowest first, whose neighbours are all `joined`.
pub fn stretches(bits: Bits, joined: impl Fn(u32, u32) -> bool) -> Vec<Bits> {
    let mut stretches: Vec<Bits> = vec![];
    for bit in each(bits) {
        match stretches.last_mut() {
            Some(last) if joined(last.ilog2(), bit) => *last |= 1 << bit,
            _ => stretches.push(1 << bit),
        }
    }
    stretches
}
