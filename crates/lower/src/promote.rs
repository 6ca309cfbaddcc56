//! Register promotion: a small tile that a loop carries stays in registers, and is in scratch only before and after.
//!
//! LLVM does not do this, since it sees one arena where we see separate buffers.

use std::cell::RefCell;

use oarlock_ir::{Elem, Function, Inst, LoopOp, Op, Pointwise, Region, Rewriter, Type, Value, rewrite};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::emit::CarriedTiles;
use crate::expr::Buffer;
use crate::notes::Decision;
use crate::target::{FastPath, Target};

/// One vector of a buffer.
#[derive(Clone, Copy, PartialEq)]
struct Slot {
    buffer: Buffer,
    offset: i64,
    ty: Type,
}

impl Slot {
    fn bytes(self) -> u32 {
        self.ty.lanes() * self.ty.elem.bytes()
    }

    fn overlaps(self, other: Slot) -> bool {
        self.offset < other.offset + i64::from(other.bytes()) && other.offset < self.offset + i64::from(self.bytes())
    }
}

/// Where the pointers into scratch point.
struct Addresses<'a> {
    function: &'a Function,
    /// The buffer, and the offset in bytes if that is a constant.
    known: FxHashMap<Value, (Buffer, Option<i64>)>,
    /// Buffers that may also be reached through other pointers.
    escaped: FxHashSet<Buffer>,
}

impl<'a> Addresses<'a> {
    fn new(function: &'a Function) -> Addresses<'a> {
        let (mut known, mut constants) = (FxHashMap::default(), FxHashMap::default());
        let mut passed_on: Vec<Value> = vec![];
        function.body.walk(&mut |inst| {
            match inst.op {
                Op::Const(bits) => _ = constants.insert(inst.results[0], bits),
                Op::Loop(LoopOp::Buffer(index)) => _ = known.insert(inst.results[0], (Buffer(index), Some(0))),
                Op::Map(Pointwise::AddPtr(scale)) => {
                    if let Some(&(buffer, base)) = known.get(&inst.operands[0]) {
                        let elem = function.ty(inst.operands[1]).elem;
                        let offset = |base: i64| {
                            base.checked_add(elem.signed(*constants.get(&inst.operands[1])?).checked_mul(scale.into())?)
                        };
                        known.insert(inst.results[0], (buffer, base.and_then(offset)));
                    }
                }
                _ if is_access(inst) => passed_on.extend(&inst.operands[1..]),
                _ => passed_on.extend(&inst.operands),
            }
            passed_on.extend(inst.regions.iter().flat_map(|region| &region.yields));
        });
        let escaped = passed_on.iter().filter_map(|value| Some(known.get(value)?.0)).collect();
        Addresses { function, known, escaped }
    }

    fn touches(&self, inst: &Inst, buffer: Buffer) -> bool {
        is_access(inst) && self.known.get(&inst.operands[0]).is_some_and(|address| address.0 == buffer)
    }

    /// What a plain load or store at a constant offset moves.
    fn slot(&self, inst: &Inst) -> Option<Slot> {
        let moved = match inst.op {
            Op::Loop(LoopOp::Load { volatile: false }) => inst.results[0],
            Op::Loop(LoopOp::Store) => inst.operands[1],
            _ => return None,
        };
        let &(buffer, offset) = self.known.get(&inst.operands[0])?;
        Some(Slot { buffer, offset: offset?, ty: self.function.ty(moved) })
    }

    fn stores(&self, inst: &Inst, slot: Slot) -> bool {
        inst.op == Op::Loop(LoopOp::Store) && self.slot(inst) == Some(slot)
    }

    /// Gathers the slots that `region` uses. `None` if it uses `buffer` in any other way, or in an inner loop.
    fn collect(&self, region: &Region, buffer: Buffer, slots: &mut Vec<Slot>) -> Option<()> {
        for inst in &region.insts {
            if inst.op == Op::If {
                inst.regions.iter().try_for_each(|arm| self.collect(arm, buffer, slots))?;
            } else if inst.any(&|inner| self.touches(inner, buffer)) {
                let slot = self.slot(inst)?;
                if !slots.contains(&slot) {
                    slots.iter().all(|other| !other.overlaps(slot)).then_some(())?;
                    slots.push(slot);
                }
            }
        }
        Some(())
    }

    /// The slots of as many of `buffers` as the registers hold.
    fn choose(&self, target: &Target, body: &Region, buffers: &[Buffer]) -> Vec<Slot> {
        let registers = |slot: &Slot| slot.bytes().div_ceil(target.level.vector_bytes());
        let mut chosen: Vec<Slot> = vec![];
        for &buffer in buffers.iter().filter(|buffer| !self.escaped.contains(buffer)) {
            let mut slots = vec![];
            let Some(()) = self.collect(body, buffer, &mut slots) else { continue };
            // A vector that is only read may reach into another buffer, so it must not be written back.
            slots.retain(|&slot| body.any(&|inst| self.stores(inst, slot)));
            if chosen.iter().chain(&slots).map(registers).sum::<u32>() <= target.costs.promoted_vectors {
                chosen.extend(slots);
            }
        }
        chosen
    }
}

fn is_access(inst: &Inst) -> bool {
    use LoopOp::{Load, MaskedLoad, MaskedStore, Store};
    matches!(inst.op, Op::Loop(Load { .. } | MaskedLoad | Store | MaskedStore))
}

/// `function` still names its buffers.
pub fn promote(function: Function, target: &Target, carried: &CarriedTiles, decisions: &mut Vec<Decision>) -> Function {
    let CarriedTiles { arena, loops } = carried;
    if loops.is_empty() || !target.allows(FastPath::RegisterPromotion) {
        return function;
    }
    let (addresses, mut promoted) = (Addresses::new(&function), FxHashMap::default());
    function.body.walk(&mut |inst| {
        let (Op::For, [body]) = (&inst.op, &inst.regions[..]) else { return };
        let slots = loops.get(&body.args[0]).map_or(vec![], |buffers| addresses.choose(target, body, buffers));
        if !slots.is_empty() {
            let (location, text) = (function.location(inst.loc).clone(), "a carried tile stays in registers".into());
            decisions.push(Decision { location, text });
            promoted.insert(body.args[0], slots);
        }
    });
    if promoted.is_empty() {
        return function;
    }
    let promotion = Promotion { addresses, arena: *arena, promoted, held: RefCell::default() };
    rewrite(&function, &|rewriter, inst, operands| promotion.rewrite(rewriter, inst, operands))
}

struct Promotion<'a> {
    addresses: Addresses<'a>,
    arena: Value,
    /// By the index of the loop.
    promoted: FxHashMap<Value, Vec<Slot>>,
    /// What each slot of the open loops holds at this point.
    held: RefCell<Vec<(Slot, Value)>>,
}

impl Promotion<'_> {
    fn rewrite(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        match inst.op {
            Op::For => Some(self.for_loop(rewriter, inst, operands, self.promoted.get(&inst.regions[0].args[0])?)),
            Op::If => self.branch(rewriter, inst, operands),
            _ => {
                let (slot, mut held) = (self.addresses.slot(inst)?, self.held.borrow_mut());
                let (_, value) = held.iter_mut().find(|it| it.0 == slot)?;
                if inst.results.is_empty() {
                    *value = operands[1];
                }
                Some(vec![*value; inst.results.len()])
            }
        }
    }

    fn for_loop(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value], slots: &[Slot]) -> Vec<Value> {
        let arena = rewriter.get(self.arena);
        let (b, body) = (&mut rewriter.b, &inst.regions[0]);
        let address = |slot: &Slot| {
            let first = b.op(LoopOp::Buffer(slot.buffer.0), &[arena], Elem::Ptr);
            b.add_bytes(first, slot.offset)
        };
        let places = Vec::from_iter(slots.iter().map(address));
        let initial = places.iter().zip(slots).map(|(&place, slot)| b.load(place, slot.ty));
        let operands = Vec::from_iter(operands.iter().copied().chain(initial));
        let types = b.types(&operands[3..]);
        let args = b.open(&[&[b.ty(operands[0])], &types[..]].concat());

        let (own, outer) = (body.args.len(), self.held.borrow().len());
        self.held.borrow_mut().extend(slots.iter().copied().zip(args[own..].iter().copied()));
        let mut yields = rewriter.inline(body, &args[..own]);
        yields.extend(self.held.borrow_mut().drain(outer..).map(|(_, value)| value));

        let b = &mut rewriter.b;
        let body = b.close(yields);
        let mut results = b.push(Op::For, &operands, &types, vec![body]);
        places.into_iter().zip(results.split_off(inst.results.len())).for_each(|(place, last)| b.store(place, last));
        results
    }

    /// The slots that either arm stores to become results of the branch.
    fn branch(&self, rewriter: &mut Rewriter, inst: &Inst, operands: &[Value]) -> Option<Vec<Value>> {
        let before = self.held.borrow().clone();
        let is_stored = |slot: Slot| inst.any(&|it| self.addresses.stores(it, slot));
        let changed = Vec::from_iter((0..before.len()).filter(|&index| is_stored(before[index].0)));
        changed.first()?;
        let copy_arm = |arm: &Region| {
            rewriter.b.open(&[]);
            let mut yields = rewriter.inline(arm, &[]);
            let after = self.held.replace(before.clone());
            yields.extend(changed.iter().map(|&index| after[index].1));
            rewriter.b.close(yields)
        };
        let arms = Vec::from_iter(inst.regions.iter().map(copy_arm));
        let types = rewriter.b.types(&arms[0].yields);
        let mut results = rewriter.b.push(Op::If, operands, &types, arms);
        for (index, value) in changed.into_iter().zip(results.split_off(inst.results.len())) {
            self.held.borrow_mut()[index].1 = value;
        }
        Some(results)
    }
}
