//! Finds the loops that may go on until another program acts, and what else could end them.

use oarlock_abi::Polling;
use oarlock_ir::{Atomic, Binary, Elem, Function, Inst, Op, TileOp, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// `None` unless `inst` is such a loop.
pub fn polling(function: &Function, inst: &Inst) -> Option<Polling> {
    if inst.op != Op::While {
        return None;
    }
    let (flow, head) = (Dataflow::of(function, inst), &inst.regions[0]);
    let recurrences: Vec<Value> = head.args.iter().copied().filter(|&arg| flow.sources(arg).contains(&arg)).collect();
    let elem = |value: &Value| function.ty(*value).elem;
    let works = inst.any(&|inner| inner.op == Op::Tile(TileOp::Dot) || flow.keeps_writing(inner))
        || recurrences.iter().any(|value| elem(value).is_float());

    let condition = flow.sources(head.yields[0]);
    let feeds_condition = |op: TileOp| {
        inst.any(&|inner| inner.op == Op::Tile(op.clone()) && inner.results.iter().any(|it| condition.contains(it)))
    };
    // A recurrent mask only notes which lanes have seen their value.
    let may_give_up = recurrences.iter().any(|value| elem(value) != Elem::I1 && condition.contains(value))
        || feeds_condition(TileOp::Clock);

    let synchronises =
        inst.any(&|inner| matches!(inner.op, Op::Tile(TileOp::Atomic(..) | TileOp::Load { volatile: true })));
    match (works, may_give_up) {
        // Even a plain load is a poll if nothing else can end the loop.
        (false, false) if synchronises || feeds_condition(TileOp::Load { volatile: false }) => Some(Polling::Only),
        _ if !synchronises => None,
        (false, _) => Some(Polling::Bounded),
        (true, _) => Some(Polling::WhileWorking),
    }
}

/// What the values of one loop are computed from, through its back edge too.
struct Dataflow<'a> {
    inputs: FxHashMap<Value, Vec<Value>>,
    definitions: Vec<Option<&'a Inst>>,
}

impl<'a> Dataflow<'a> {
    fn of(function: &'a Function, inst: &Inst) -> Dataflow<'a> {
        let (head, body) = (&inst.regions[0], &inst.regions[1]);
        let passed = head.args.iter().zip(&body.yields).chain(body.args.iter().zip(&head.yields[1..]));
        let mut inputs: FxHashMap<Value, Vec<Value>> = passed.map(|(&arg, &value)| (arg, vec![value])).collect();
        for region in [head, body] {
            region.walk(&mut |inner| {
                let yields = inner.regions.iter().flat_map(|region| &region.yields);
                let all: Vec<Value> = inner.operands.iter().chain(yields).copied().collect();
                let args = inner.regions.iter().flat_map(|region| &region.args);
                inputs.extend(inner.results.iter().chain(args).map(|&value| (value, all.clone())));
            });
        }
        Dataflow { inputs, definitions: function.definitions() }
    }

    /// It holds `value` itself only if that depends on its own earlier iterations.
    fn sources(&self, value: Value) -> FxHashSet<Value> {
        let (mut found, mut pending) = (FxHashSet::default(), vec![value]);
        while let Some(value) = pending.pop() {
            pending.extend(self.inputs.get(&value).into_iter().flatten().filter(|&&input| found.insert(input)));
        }
        found
    }

    /// Whether `inst` may change memory in every iteration. A repeated exchange or maximum of one value does not.
    fn keeps_writing(&self, inst: &Inst) -> bool {
        let definition = |value: Value| self.definitions[value.index()].map(|inst| &inst.op);
        let varies = |&value: &Value| {
            let is_computed = |value| !self.inputs.contains_key(&value) || definition(value).is_some_and(Op::is_pure);
            !self.sources(value).into_iter().chain([value]).all(is_computed)
        };
        match inst.op {
            Op::Tile(TileOp::Store) => true,
            Op::Tile(TileOp::Atomic(Atomic::Update(Binary::Add | Binary::FAdd | Binary::Xor), _)) => {
                definition(inst.operands[1]) != Some(&Op::Const(0))
            }
            Op::Tile(TileOp::Atomic(atomic, _)) => inst.operands[1..][..atomic.values()].iter().any(varies),
            _ => false,
        }
    }
}
