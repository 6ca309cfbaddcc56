//! Races between programs: a store that changes what another program has stored or read, or a load of what another has
//! changed. [`Checks`] describes the tags.

use oarlock_abi::{Checks, SiteKind};
use oarlock_ir::{Binary, Builder, Cast, Compare, Control, Elem, Function, Inst, Op, Region, TileOp, Type, Value};

use super::access::{Access, is_given, load, params_of, spread};
use crate::analysis::{Analysis, Origins, polling};

struct Watched<'a> {
    inst: &'a Inst,
    param: usize,
    origins: Origins,
    bytes: u32,
}

impl Watched<'_> {
    fn is_store(&self) -> bool {
        self.inst.op == Op::Tile(TileOp::Store)
    }
}

#[derive(Default)]
pub struct Races<'a>(Vec<Watched<'a>>);

/// One access of one program, as tiles of its shape.
struct Tags {
    first_of_launch: Value,
    first_of_program: Value,
    per_program: i64,
    own: Value,
}

impl<'a> Races<'a> {
    pub fn find(kernel: &'a Function, analysis: &Analysis) -> Races<'a> {
        let mut races = Races::default();
        races.add_unordered(kernel, analysis, &kernel.body, &mut false);
        let stored = races.origins(true);
        races.0.retain(|watched| watched.origins.meets(stored));
        races
    }

    /// Once a program has looked at the result of an atomic, or has waited, it may hold a lock or have had its turn, and
    /// what it does then is no race.
    fn add_unordered(&mut self, kernel: &Function, analysis: &Analysis, region: &'a Region, ordered: &mut bool) {
        let observes = |inst: &Inst| {
            let is_used = inst.results.iter().any(|&result| !analysis[result].uses.is_empty());
            (is_used && matches!(inst.op, Op::Tile(TileOp::Atomic(..) | TileOp::Load { volatile: true })))
                || polling(kernel, inst).is_some()
        };
        for inst in &region.insts {
            *ordered |= inst.op != Op::If && inst.any(&observes);
            inst.regions.iter().for_each(|region| self.add_unordered(kernel, analysis, region, ordered));
            let value = match inst.op {
                Op::Tile(TileOp::Store) => inst.operands[1],
                Op::Tile(TileOp::Load { volatile: false }) => inst.results[0],
                _ => continue,
            };
            if let ([param], false) = (&params_of(kernel, analysis, inst.operands[0])[..], *ordered) {
                let (origins, bytes) = (analysis.origins(inst.operands[0]), kernel.ty(value).elem.bytes());
                self.0.push(Watched { inst, param: *param, origins, bytes });
            }
        }
    }

    /// Of all stores, or of all loads.
    fn origins(&self, of_stores: bool) -> Origins {
        let chosen = self.0.iter().filter(|watched| watched.is_store() == of_stores);
        chosen.map(|watched| watched.origins).fold(Origins::default(), Origins::union)
    }

    fn scale(&self, param: usize) -> u32 {
        let scales = self.0.iter().filter(|watched| watched.param == param).map(|watched| (4 / watched.bytes).max(1));
        scales.max().unwrap_or(0)
    }

    pub fn checks(&self, params: usize) -> Checks {
        Checks {
            accesses: self.0.len() as u32,
            watches_loads: !self.origins(false).is_empty(),
            shadow_scales: (0..params).map(|param| self.scale(param)).collect(),
            keeps_marks: false,
        }
    }

    /// A store is made here too, and then gives `Some`.
    pub fn check(
        &self,
        b: &mut Builder,
        inst: &Inst,
        operands: &[Value],
        access: &Access,
        first_tag: Value,
    ) -> Option<Vec<Value>> {
        let number = self.0.iter().position(|watched| std::ptr::eq(watched.inst, inst))?;
        let (watched, &Access { address, mask, elem, .. }) = (&self.0[number], access);
        let (param, storage) = access.storages[0];
        let tags = Tags::new(b, first_tag, number, self.0.len(), address);
        let [writers, readers] = [storage.writers, storage.readers]
            .map(|shadow| storage.cells(b, shadow, address, self.scale(watched.param)));
        let (is_tracked, untagged) = (is_given(b, storage.writers), b.int(b.ty(tags.own), 0));
        let write = watched.is_store();
        let report = TileOp::Report(SiteKind::Race { param, access: number as u32, write, bytes: elem.bytes() });
        if !write {
            b.when(is_tracked, |b| {
                let writer = load(b, writers, mask, untagged);
                let (is_foreign, kept_value) = (tags.is_foreign(b, writer), b.binary_int(Binary::And, writer, 1));
                let changed = b.compare_int(Compare::Eq, kept_value, 0);
                let races = b.binary(Binary::And, is_foreign, changed);
                b.effect(report.clone(), &[races, address, writer]);
                let reader = load(b, readers, mask, untagged);
                let is_first = tags.is_old(b, reader);
                let reader = b.select(is_first, tags.own, reader);
                b.effect(TileOp::Store, &[readers, reader, mask]);
            });
            return None;
        }

        let is_tracked = spread(b, is_tracked, address);
        let tracked = b.binary(Binary::And, mask, is_tracked);
        let keeps_value = |b: &mut Builder, lanes: Value| {
            let held = load(b, operands[0], lanes, operands[1]);
            let [held, value] = [held, operands[1]].map(|either| b.cast(Cast::Bitcast, either, elem.as_int()));
            b.compare(Compare::Eq, held, value)
        };
        locked(b, access, |b| {
            let writer = load(b, writers, tracked, untagged);
            let (mut rival, mut tag) = (writer, tags.own);
            if watched.origins.meets(self.origins(false)) {
                let (reader, has_other_writer) = (load(b, readers, tracked, untagged), tags.is_foreign(b, writer));
                rival = b.select(has_other_writer, writer, reader);
                // If this program changed the value before, it still has.
                let (is_own, flagged) = (tags.is_own(b, writer), b.binary_int(Binary::Add, tags.own, 1));
                let (if_kept, is_kept) = (b.select(is_own, writer, flagged), keeps_value(b, tracked));
                tag = b.select(is_kept, if_kept, tags.own);
            }
            let contested = tags.is_foreign(b, rival);
            let any_contested = reduce_all(b, Binary::Or, contested);
            b.when(any_contested, |b| {
                let is_kept = keeps_value(b, contested);
                let changes = b.not(is_kept);
                b.effect(report.clone(), &[changes, address, rival]);
            });
            b.effect(TileOp::Store, &[writers, tag, tracked]);
            b.effect(TileOp::Store, operands);
        });
        Some(vec![])
    }
}

impl Tags {
    fn new(b: &mut Builder, first_of_launch: Value, number: usize, accesses: usize, like: Value) -> Tags {
        let program = (0..3).rev().fold(b.int(Elem::I32, 0), |program, axis| {
            let [id, size] = [TileOp::ProgramId(axis), TileOp::NumPrograms(axis)].map(|op| b.op(op, &[], Elem::I32));
            let before = b.binary(Binary::Mul, program, size);
            b.binary(Binary::Add, before, id)
        });
        let per_program = 2 * accesses as i64;
        let before = b.binary_int(Binary::Mul, program, per_program);
        let first_of_program = b.binary(Binary::Add, first_of_launch, before);
        let own = b.binary_int(Binary::Add, first_of_program, 2 * number as i64);
        let [first_of_launch, first_of_program, own] =
            [first_of_launch, first_of_program, own].map(|scalar| spread(b, scalar, like));
        Tags { first_of_launch, first_of_program, per_program, own }
    }

    fn is_old(&self, b: &mut Builder, tags: Value) -> Value {
        b.compare(Compare::ULt, tags, self.first_of_launch)
    }

    fn is_own(&self, b: &mut Builder, tags: Value) -> Value {
        let from_first = b.binary(Binary::Sub, tags, self.first_of_program);
        b.compare_int(Compare::ULt, from_first, self.per_program)
    }

    /// Whether another program of this launch left them.
    fn is_foreign(&self, b: &mut Builder, tags: Value) -> Value {
        let (is_old, is_own) = (self.is_old(b, tags), self.is_own(b, tags));
        let is_harmless = b.binary(Binary::Or, is_old, is_own);
        b.not(is_harmless)
    }
}

/// Holds a lock on the access's addresses, so that no race slips between a look at the shadow and the store.
fn locked(b: &mut Builder, &Access { address, mask, .. }: &Access, body: impl FnOnce(&mut Builder)) {
    let [first, last] = [(Binary::UMin, -1), (Binary::UMax, 0)].map(|(op, neutral)| {
        let neutral = b.int(b.ty(address), neutral);
        let active = b.select(mask, address, neutral);
        reduce_all(b, op, active)
    });
    let always = b.int(Elem::I1, 1);
    b.effect(TileOp::Report(SiteKind::Lock), &[always, first, last]);
    body(b);
    b.effect(TileOp::Report(SiteKind::Unlock), &[always, first, last]);
}

fn reduce_all(b: &mut Builder, op: Binary, tile: Value) -> Value {
    let elem = b.ty(tile).elem;
    let flat = b.op(TileOp::Reshape, &[tile], Type::tile(elem, &[b.ty(tile).lanes()]));
    let pair = b.open(&[elem.into(); 2]);
    let combined = b.binary(op, pair[0], pair[1]);
    let combiner = b.close(vec![combined]);
    b.push(TileOp::Reduce { axis: 0 }.into(), &[flat], &[elem.into()], vec![combiner])[0]
}
