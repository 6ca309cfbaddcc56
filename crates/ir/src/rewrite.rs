//! Passes as copies: a function is rebuilt, with some instructions replaced.

use crate::{Builder, Function, Inst, Op, Region, Type, Value};

/// Offered each old instruction with its operands in the new function; returns its results, or `None` to copy it.
pub type Rule<'a> = dyn Fn(&mut Rewriter<'_>, &Inst, &[Value]) -> Option<Vec<Value>> + 'a;

pub struct Rewriter<'a> {
    pub old: &'a Function,
    pub b: Builder,
    new: Vec<Option<Value>>,
    rule: &'a Rule<'a>,
}

pub fn rewrite(old: &Function, rule: &Rule) -> Function {
    let mut rewriter = Rewriter::new(old, rule);
    rewriter.copy_insts(&old.body.insts);
    rewriter.b.finish()
}

impl<'a> Rewriter<'a> {
    /// Starts a function with the parameters of `old`.
    pub fn new(old: &'a Function, rule: &'a Rule<'a>) -> Rewriter<'a> {
        let b = Builder::new(&old.name, old.locations.clone());
        let mut rewriter = Rewriter { old, b, new: vec![None; old.types.len()], rule };
        for (name, &param) in old.param_names.iter().zip(&old.body.args) {
            rewriter.new[param.index()] = Some(rewriter.b.param(name, old.ty(param).elem));
        }
        rewriter
    }

    /// What an old value became.
    pub fn get(&self, old: Value) -> Value {
        self.new[old.index()].expect("values are defined before their use")
    }

    pub fn get_all(&self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.get(value)).collect()
    }

    pub fn bind(&mut self, old: &[Value], new: &[Value]) {
        assert_eq!(old.len(), new.len());
        old.iter().zip(new).for_each(|(old, &new)| self.new[old.index()] = Some(new));
    }

    fn old_types(&self, old: &[Value]) -> Vec<Type> {
        old.iter().map(|&value| self.old.ty(value)).collect()
    }

    /// Copies instructions through the rule.
    pub fn copy_insts(&mut self, insts: &[Inst]) {
        for inst in insts {
            let operands = self.get_all(&inst.operands);
            self.b.loc = inst.loc;
            let results = (self.rule)(self, inst, &operands).unwrap_or_else(|| self.copy(inst, &operands));
            self.bind(&inst.results, &results);
        }
    }

    /// Copies a region's instructions to the current place, and returns what it yields.
    pub fn inline(&mut self, region: &Region, args: &[Value]) -> Vec<Value> {
        let loc = self.b.loc;
        self.bind(&region.args, args);
        self.copy_insts(&region.insts);
        self.b.loc = loc;
        self.get_all(&region.yields)
    }

    /// Copies one instruction as it is, and those within it through the rule.
    pub fn copy(&mut self, inst: &Inst, operands: &[Value]) -> Vec<Value> {
        let types = self.old_types(&inst.results);
        if let ([ty], []) = (&types[..], &inst.regions[..]) {
            return vec![self.b.op(inst.op.clone(), operands, *ty)];
        }
        let copy_region = |region: &Region| {
            let args = self.b.open(&self.old_types(&region.args));
            let yields = self.inline(region, &args);
            self.b.close(yields)
        };
        let regions = inst.regions.iter().map(copy_region).collect();
        self.b.push(inst.op.clone(), operands, &types, regions)
    }
}

impl AsMut<Builder> for Rewriter<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.b
    }
}

/// Drops the instructions that have no effect and whose results nothing needs.
pub fn remove_dead_code(function: &mut Function) {
    fn sweep(region: &mut Region, live: &mut [bool]) {
        region.yields.iter().for_each(|value| live[value.index()] = true);
        for mut inst in std::mem::take(&mut region.insts).into_iter().rev() {
            // A `while` may be there to wait.
            let needed = |inst: &Inst| inst.op.has_effect() || inst.op == Op::While;
            if inst.results.iter().any(|value| live[value.index()]) || inst.any(&needed) {
                inst.regions.iter_mut().for_each(|region| sweep(region, live));
                inst.operands.iter().for_each(|value| live[value.index()] = true);
                region.insts.push(inst);
            }
        }
        region.insts.reverse();
    }
    sweep(&mut function.body, &mut vec![false; function.types.len()]);
}
