//! Which parameters each pointer may have come from.

use oarlock_ir::{Atomic, Elem, Function, Inst, Op, Pointwise, TileOp, Value};

/// A set of pointer parameters, by their rank among them. The last member stands for all later ones too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origins(u128);

impl Origins {
    /// A pointer made from an integer or read from memory may point anywhere.
    pub const ANY: Origins = Origins(u128::MAX);

    pub fn meets(self, other: Origins) -> bool {
        self.0 & other.0 != 0
    }

    pub fn union(self, other: Origins) -> Origins {
        Origins(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

pub struct Provenance(Vec<Origins>);

impl Provenance {
    pub fn new(function: &Function) -> Provenance {
        let mut origins = vec![Origins::default(); function.types.len()];
        let is_pointer = |value: &&Value| function.ty(**value).elem == Elem::Ptr;
        for (rank, param) in function.body.args.iter().filter(is_pointer).enumerate() {
            origins[param.index()] = Origins(1 << rank.min(127));
        }
        let mut flows = vec![];
        function.body.walk(&mut |inst| {
            if passes_pointers_on(inst) {
                flows.extend(flows_of(inst).into_iter().filter(|(from, _)| is_pointer(&from)));
            } else {
                let defined = inst.results.iter().chain(inst.regions.iter().flat_map(|region| &region.args));
                defined.filter(is_pointer).for_each(|value| origins[value.index()] = Origins::ANY);
            }
        });
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (from, to) in &flows {
                let joined = origins[to.index()].union(origins[from.index()]);
                changed |= std::mem::replace(&mut origins[to.index()], joined) != joined;
            }
        }
        Provenance(origins)
    }

    /// A pointer that no parameter reaches, such as a constant, may point anywhere.
    pub fn of(&self, pointer: Value) -> Origins {
        Some(self.0[pointer.index()]).filter(|origins| !origins.is_empty()).unwrap_or(Origins::ANY)
    }
}

fn passes_pointers_on(inst: &Inst) -> bool {
    match &inst.op {
        Op::Map(op) => matches!(op, Pointwise::AddPtr(_) | Pointwise::Select),
        Op::Tile(op) => op.is_view() || matches!(op, TileOp::Gather { .. }),
        _ => true,
    }
}

/// Pairs of a value and one that it may become, directly.
pub fn flows_of(inst: &Inst) -> Vec<(Value, Value)> {
    let pairs = |lists: &[(&[Value], &[Value])]| {
        lists.iter().flat_map(|(from, to)| from.iter().copied().zip(to.iter().copied())).collect()
    };
    match (&inst.op, &inst.regions[..]) {
        (Op::If, [then, otherwise]) => pairs(&[(&then.yields, &inst.results), (&otherwise.yields, &inst.results)]),
        (Op::For, [body]) => {
            let (initial, carried) = (&inst.operands[3..], &body.args[1..]);
            pairs(&[
                (initial, carried),
                (&body.yields, carried),
                (initial, &inst.results),
                (&body.yields, &inst.results),
            ])
        }
        (Op::While, [head, body]) => {
            let passed = &head.yields[1..];
            pairs(&[
                (&inst.operands, &head.args),
                (&body.yields, &head.args),
                (passed, &body.args),
                (passed, &inst.results),
            ])
        }
        _ => inst.operands.iter().flat_map(|&from| inst.results.iter().map(move |&to| (from, to))).collect(),
    }
}

/// Whether `op` reads, and whether it writes, through its first operand.
pub fn memory_use(op: &Op) -> (bool, bool) {
    match op {
        Op::Tile(TileOp::Load { .. } | TileOp::Atomic(Atomic::Load, _)) => (true, false),
        Op::Tile(TileOp::Store | TileOp::Atomic(Atomic::Store, _)) => (false, true),
        Op::Tile(TileOp::Atomic(..)) => (true, true),
        _ => (false, false),
    }
}
