//! Where the cached panels of an operand go. Those of one pass through a dot's loop lie side by side, as a *strip*.
//!
//! A grid either takes one strip several times running, or goes round a set of them. The first needs one place,
//! which stays in the processor's cache. For the second, strips are added while there is room. After that each new
//! one replaces the last, since replacing the oldest would lose every one just before it is needed.

use oarlock_ir::{Binary, Compare, Control, Elem, Value};

use crate::emit::Emitter;
use crate::expr::Buffer;

/// A strip's name and its first place.
const ENTRY_BYTES: u32 = 16;

/// The words of the state.
#[derive(Clone, Copy)]
enum Cell {
    Count,
    /// How many strips in a row were new.
    Misses,
    /// The name of the launch's first strip, and whether that has come round.
    FirstName,
    GoesRound,
    /// The places that the current strip may take.
    Start,
    End,
}

/// In panels.
#[derive(Clone, Copy)]
pub struct Room {
    pub used: Value,
    pub panels: Value,
}

pub struct Strips {
    entries: Buffer,
    state: Buffer,
}

impl Strips {
    pub fn new(em: &mut Emitter) -> Strips {
        let entries = em.allocate((ENTRY_BYTES * em.target.costs.most_cached_strips).into());
        em.scratch.outlive_program(entries);
        Strips { entries, state: em.launch_state(8) }
    }

    /// The first place of the current strip, and the first that it may not take.
    pub fn current(&self, em: &mut Emitter) -> [Value; 2] {
        [Cell::Start, Cell::End].map(|cell| self.get(em, cell))
    }

    /// Makes current the strip whose first tile has these keys. Returns how many places are in use before it runs.
    pub fn choose(&self, em: &mut Emitter, keys: &[Value], uses: Value, room: Room) -> Value {
        let (zero, one, count) = (em.count(0), em.count(1), self.get(em, Cell::Count));
        let name = keys.iter().fold(zero, |name, &key| {
            let mixed = em.b.binary_int(Binary::Mul, name, 0x9e37_79b9_7f4a_7c15_u64 as i64);
            em.b.binary(Binary::Add, mixed, key)
        });
        let found = em.repeat([zero, count, one], &[count], |em, index, found| {
            let entry = self.entry(em, index);
            let other = em.b.load(entry, Elem::I64);
            let same = em.b.compare(Compare::Eq, name, other);
            vec![em.b.select(same, index, found[0])]
        })[0];
        let is_known = em.b.compare(Compare::ULt, found, count);
        em.branch(is_known, |em, is_known| {
            if !is_known {
                return vec![self.add(em, name, uses, room)];
            }
            let start = self.start_of(em, found);
            self.set(em, [(Cell::Start, start), (Cell::End, room.panels), (Cell::Misses, zero)]);
            vec![room.used]
        })[0]
    }

    fn add(&self, em: &mut Emitter, name: Value, uses: Value, Room { used, panels }: Room) -> Value {
        let [count, misses, first_name, went_round] =
            [Cell::Count, Cell::Misses, Cell::FirstName, Cell::GoesRound].map(|cell| self.get(em, cell));
        let (zero, one) = (em.count(0), em.count(1));
        let is_empty = em.b.compare(Compare::Eq, count, zero);
        let last = em.b.binary_int(Binary::UMax, count, 1);
        let last = em.b.binary(Binary::Sub, last, one);
        let last_start = self.start_of(em, last);

        let b = &mut em.b;
        let is_back = b.compare(Compare::Eq, name, first_name);
        let goes_round = b.select(is_back, one, went_round);
        let traffic_shows = b.compare_int(Compare::ULt, uses, em.target.costs.uses_that_hide_traffic);
        let hope = b.select(traffic_shows, goes_round, one);
        let hope = b.binary(Binary::UMin, hope, misses);
        let (length, free) = (b.binary(Binary::Sub, used, last_start), b.binary(Binary::Sub, panels, used));
        let is_full = b.compare(Compare::ULt, free, length);
        let conditions = [
            b.not(is_empty),
            b.not(is_full),
            b.compare(Compare::ULt, zero, hope),
            b.compare_int(Compare::ULt, count, em.target.costs.most_cached_strips.into()),
        ];
        let appends = em.all(conditions);

        // A grid that has moved on from all of them is better served by a fresh start.
        let b = &mut em.b;
        let rounds = b.binary_int(Binary::Mul, count, 3);
        let conditions = [b.not(appends), b.compare(Compare::ULt, one, count), b.compare(Compare::ULt, rounds, misses)];
        let is_stale = em.all(conditions);

        let b = &mut em.b;
        let restarts = b.binary(Binary::Or, is_empty, is_stale);
        let [index, start, used, misses] =
            [(count, last), (used, last_start), (used, used), (misses, misses)].map(|(appended, replaced)| {
                let value = b.select(appends, appended, replaced);
                b.select(restarts, zero, value)
            });
        let (is_patient, second) =
            (b.compare_int(Compare::ULt, misses, em.target.costs.strip_patience), b.binary(Binary::Add, start, one));
        let keeps_all = b.binary(Binary::Or, appends, is_patient);
        let end = b.select(keeps_all, panels, second);
        let changes = [
            (Cell::Count, b.binary(Binary::Add, index, one)),
            (Cell::Misses, b.binary(Binary::Add, misses, one)),
            (Cell::FirstName, b.select(is_empty, name, first_name)),
            (Cell::GoesRound, goes_round),
            (Cell::Start, start),
            (Cell::End, b.binary(Binary::UMin, end, panels)),
        ];
        self.set(em, changes);
        let entry = self.entry(em, index);
        let start_cell = em.b.add_bytes(entry, 8);
        em.b.store(entry, name);
        em.b.store(start_cell, start);
        used
    }

    fn entry(&self, em: &mut Emitter, index: Value) -> Value {
        let entries = em.address(self.entries);
        em.b.add_ptr(entries, index, ENTRY_BYTES)
    }

    fn start_of(&self, em: &mut Emitter, index: Value) -> Value {
        let entry = self.entry(em, index);
        let cell = em.b.add_bytes(entry, 8);
        em.b.load(cell, Elem::I64)
    }

    fn address(&self, em: &mut Emitter, cell: Cell) -> Value {
        let state = em.address(self.state);
        em.b.add_bytes(state, 8 * cell as i64)
    }

    fn get(&self, em: &mut Emitter, cell: Cell) -> Value {
        let address = self.address(em, cell);
        em.b.load(address, Elem::I64)
    }

    fn set(&self, em: &mut Emitter, changes: impl IntoIterator<Item = (Cell, Value)>) {
        for (cell, value) in changes {
            let address = self.address(em, cell);
            em.b.store(address, value);
        }
    }
}
