//! Turns the `cf` branches that early returns leave into nested `If`s, translating each block once.
//!
//! A block with one way in goes inside the arm that leads to it. A block where paths meet goes after the code of
//! its immediate dominator, under a flag if some paths pass it by.

use std::collections::{BTreeMap, BTreeSet};

use oarlock_ir::{Elem, Op, Value};

use super::flow_graph::FlowGraph;
use super::{Instance, Result, Translator, WRONG_OPERANDS};
use crate::syntax::Block;

/// Stands for leaving the region, among the indices of blocks.
const RETURN: usize = usize::MAX;

/// For each place that control may go next: whether it does, then the values that it brings.
type Exits = BTreeMap<usize, Vec<Value>>;

struct Body<'a> {
    blocks: &'a [Block<'a>],
    graph: FlowGraph,
}

impl<'a> Translator<'a> {
    /// Translates a region's blocks at the current place, and returns what they yield.
    pub(super) fn inline(&mut self, blocks: &'a [Block<'a>], args: &[Value]) -> Result<Vec<Value>> {
        self.grow(blocks.len())?;
        let body = Body { blocks, graph: FlowGraph::new(blocks)? };
        let mut exits = self.dominated_by(&body, 0, args)?;
        Ok(exits.remove(&RETURN).ok_or("it never returns")?.split_off(1))
    }

    fn jump(&mut self, target: usize, args: &[Value]) -> Exits {
        [(target, [&[self.b.int(Elem::I1, 1)], args].concat())].into()
    }

    /// Translates a block and all that it dominates.
    fn dominated_by(&mut self, body: &Body<'a>, first: usize, args: &[Value]) -> Result<Exits> {
        self.nested(|this| {
            let mut exits = this.jump(first, args);
            let mut pending = vec![first];
            while let Some(block) = pending.pop() {
                // A block that went into an arm is no longer an exit.
                let Some(entry) = exits.remove(&block) else { continue };
                exits = if exits.is_empty() {
                    pending.extend(body.graph.dominated[block].iter().rev());
                    this.block(body, block, &entry[1..])?
                } else {
                    this.choose(entry[0], |this, taken| {
                        if taken { this.dominated_by(body, block, &entry[1..]) } else { Ok(exits.clone()) }
                    })?
                };
            }
            Ok(exits)
        })
    }

    fn block(&mut self, body: &Body<'a>, index: usize, args: &[Value]) -> Result<Exits> {
        let block = &body.blocks[index];
        let declared = block.args.iter().map(|arg| arg.ty.get()).collect::<std::result::Result<Vec<_>, _>>()?;
        if declared != self.b.types(args) {
            return Err(format!("a block that takes {declared:?} is given {:?}", self.b.types(args)).into());
        }
        self.values.extend(block.args.iter().map(|arg| (arg.name, 0)).zip(args.iter().copied()));
        let (last, operations) = block.operations.split_last().ok_or("it has an empty block")?;
        operations.iter().try_for_each(|op| self.operation(op))?;
        self.at(last, |this, last| this.terminator(body, &body.graph.successors[index], last))
    }

    fn terminator(&mut self, body: &Body<'a>, successors: &[usize], last: &Instance) -> Result<Exits> {
        match (last.op.name.as_str(), successors) {
            ("cf.br", &[target]) => Ok(self.jump(target, &last.operands)),
            ("cf.cond_br", &[then, otherwise]) => {
                let [1, then_count, _] = last.op.ints::<usize>("operandSegmentSizes")?[..] else {
                    return Err(WRONG_OPERANDS.into());
                };
                let (&condition, args) = last.operands.split_first().ok_or(WRONG_OPERANDS)?;
                let (then_args, else_args) = args.split_at_checked(then_count).ok_or(WRONG_OPERANDS)?;
                self.choose(condition, |this, taken| {
                    let (target, args) = if taken { (then, then_args) } else { (otherwise, else_args) };
                    match body.graph.entries[target] {
                        1 => this.dominated_by(body, target, args),
                        _ => Ok(this.jump(target, args)),
                    }
                })
            }
            ("tt.return" | "scf.yield" | "scf.condition", [])
            | ("tt.reduce.return" | "tt.scan.return" | "tt.map_elementwise.return", []) => {
                Ok(self.jump(RETURN, &last.operands))
            }
            _ => Err("it is not supported at the end of a block".into()),
        }
    }

    /// Builds an `If` that yields what differs between the exits of its arms.
    fn choose(&mut self, condition: Value, mut arm: impl FnMut(&mut Self, bool) -> Result<Exits>) -> Result<Exits> {
        let mut build = |taken| {
            self.b.open(&[]);
            arm(self, taken).map(|exits| (self.b.close(vec![]), exits))
        };
        let (mut then, then_exits) = build(true)?;
        let (mut otherwise, else_exits) = build(false)?;
        let mut exits = Exits::new();
        let mut yielded = vec![];
        for &target in then_exits.keys().chain(else_exits.keys()).collect::<BTreeSet<_>>() {
            let arms = [then_exits.get(&target), else_exits.get(&target)];
            let types = arms.into_iter().flatten().map(|values| self.b.types(values)).collect::<Vec<_>>();
            if types.first() != types.last() {
                return Err("its arms pass values of different types".into());
            }
            self.grow(types[0].len())?;
            // An arm that does not go there passes zeros, the flag among them.
            let [mut a, mut b] = arms.map(|values| {
                values.cloned().unwrap_or_else(|| types[0].iter().map(|&ty| self.b.constant(ty, 0)).collect())
            });
            if target == RETURN {
                // Leaving is what is left when no block is entered, so its flag is never read.
                a[0] = self.b.int(Elem::I1, 1);
                b[0] = a[0];
            }
            for index in (0..a.len()).filter(|&index| a[index] != b[index]) {
                yielded.push((target, index));
                then.yields.push(a[index]);
                otherwise.yields.push(b[index]);
            }
            exits.insert(target, a);
        }
        let results = self.b.push(Op::If, &[condition], &self.b.types(&then.yields), vec![then, otherwise]);
        for ((target, index), result) in yielded.into_iter().zip(results) {
            exits.entry(target).and_modify(|values| values[index] = result);
        }
        Ok(exits)
    }
}
