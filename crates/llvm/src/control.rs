//! Walks a function, turning its regions into blocks.

use oarlock_abi::ENTRY_SYMBOL;
use oarlock_ir::{Elem, Error, Function, Inst, Loc, LoopOp, Op, Region, Type, Value};

use crate::Options;
use crate::quiet::quiet_values;
use crate::writer::{ALIGN_LOOP, METADATA, UNLIKELY, Val, Writer};

const PARAMS: [(Elem, &str); 5] = [
    (Elem::Ptr, "%context"),
    (Elem::I64, "%begin"),
    (Elem::I64, "%end"),
    (Elem::Ptr, "%scratch"),
    (Elem::I64, "%fresh"),
];

/// No tensor overlaps the context or the scratch arena, and the context never changes.
const SIGNATURE: &str = "ptr noalias readonly %context, i64 %begin, i64 %end, ptr noalias %scratch, i64 %fresh";

/// An empty tensor's address is null, and must not let LLVM take the code around it for unreachable.
const ATTRIBUTES: &str = concat!(
    r#"nounwind null_pointer_is_valid "no-builtins" "no-jump-tables"="true" "probe-stack"="inline-asm" "#,
    r#""min-legal-vector-width"="512" "prefer-vector-width"="512""#
);

pub fn module(function: &Function, options: &Options) -> Result<String, Error> {
    if !function.body.args.iter().map(|&param| function.ty(param)).eq(PARAMS.map(|(elem, _)| Type::from(elem))) {
        return Err(function.error(Loc(0), "the function lacks the parameters of an entry point"));
    }
    let mut walker = Walker {
        function,
        w: Writer::new(options.machine, options.contract),
        values: vec![None; function.types.len()],
        quiet: quiet_values(function),
        loops: String::new(),
        next_metadata: METADATA.lines().count(),
    };
    walker.region(&function.body, &PARAMS.map(|(elem, name)| Val::named(elem, name)))?;

    let Walker { w, loops, .. } = walker;
    Ok(format!(
        "define i32 @{ENTRY_SYMBOL}({SIGNATURE}) {ATTRIBUTES} \
         align 64 {{\nb0:\n%slot = alloca [{} x i8], align 16\n{}\nret i32 0\nstop:\nret i32 1\n}}\n\
         {METADATA}{loops}",
        w.slot_bytes,
        w.lines.join("\n"),
    ))
}

struct Walker<'a> {
    function: &'a Function,
    w: Writer,
    values: Vec<Option<Val>>,
    quiet: Vec<bool>,
    /// The metadata of each aligned loop.
    loops: String,
    next_metadata: usize,
}

impl Walker<'_> {
    fn get(&self, values: &[Value], loc: Loc) -> Result<Vec<Val>, Error> {
        let found: Option<_> = values.iter().map(|value| self.values[value.index()].clone()).collect();
        found.ok_or_else(|| self.function.error(loc, "a value is used before its definition"))
    }

    fn bind(&mut self, values: &[Value], to: &[Val]) {
        for (value, to) in values.iter().zip(to) {
            self.values[value.index()] = Some(Val { quiet: self.quiet[value.index()], ..to.clone() });
        }
    }

    fn region(&mut self, region: &Region, args: &[Val]) -> Result<Vec<Val>, Error> {
        self.bind(&region.args, args);
        for inst in &region.insts {
            let operands = self.get(&inst.operands, inst.loc)?;
            let results = self.inst(inst, &operands)?;
            self.bind(&inst.results, &results);
        }
        self.get(&region.yields, Loc(0))
    }

    fn inst(&mut self, inst: &Inst, operands: &[Val]) -> Result<Vec<Val>, Error> {
        let result = inst.results.first().map(|&result| self.function.ty(result));
        let results = match (&inst.op, operands, &inst.regions[..], result) {
            (Op::If, [condition], [then, otherwise], _) => Some(self.if_else(condition, [then, otherwise])?),
            (Op::For, [start, end, step, initial @ ..], [body], _) => {
                Some(self.for_loop([start, end, step], initial, body)?)
            }
            (Op::While, initial, [head, body], _) if !head.yields.is_empty() => {
                Some(self.while_loop(initial, head, body)?)
            }
            (Op::Loop(LoopOp::StopIf), [condition], ..) => {
                let next = self.w.new_block();
                self.w.line(format!("br {condition}, label %stop, label {next}{UNLIKELY}"));
                self.w.start(next);
                Some(vec![])
            }
            (&Op::Const(bits), [], [], Some(ty)) => Some(vec![Val::constant(ty, bits)]),
            (&Op::Map(op), _, [], Some(ty)) => self.w.pointwise(op, operands, ty).map(|value| vec![value]),
            (op @ Op::Loop(pure), _, [], Some(ty)) if op.is_pure() => {
                self.w.vector_op(pure, operands, ty).map(|value| vec![value])
            }
            (Op::Loop(op), _, [], _) => self.w.memory_op(op, operands, result),
            _ => None,
        };
        results.ok_or_else(|| {
            let types: Vec<Type> = operands.iter().map(|operand| operand.ty).collect();
            self.function.error(inst.loc, format!("cannot emit {:?} on {types:?} for {}", inst.op, self.w.machine))
        })
    }

    fn if_else(&mut self, condition: &Val, regions: [&Region; 2]) -> Result<Vec<Val>, Error> {
        let [then, otherwise, done] = [(); 3].map(|()| self.w.new_block());
        self.w.branch(condition, then, otherwise, if condition.rare { UNLIKELY } else { "" });
        let mut edges = vec![];
        for (block, region) in [then, otherwise].into_iter().zip(regions) {
            self.w.start(block);
            let yields = self.region(region, &[])?;
            edges.push((self.w.jump(done), yields));
        }
        Ok(self.w.join(done, &edges))
    }

    /// Tests at the bottom, behind a guard, so that invariant loads have a place to be hoisted to.
    fn for_loop(&mut self, [start, end, step]: [&Val; 3], initial: &[Val], body: &Region) -> Result<Vec<Val>, Error> {
        let [top, done] = [(); 2].map(|()| self.w.new_block());
        let enters = self.w.compare("icmp slt", start, end);
        let before = self.w.branch(&enters, top, done, "");
        let first = [std::slice::from_ref(start), initial].concat();
        let phis = self.w.start_with_phis(top, &first);
        let yields = self.region(body, &phis.values)?;
        let index = self.w.binary("add", &phis.values[0], step);
        let again = self.w.compare("icmp slt", &index, end);
        let metadata = self.loop_metadata(body);
        let bottom = self.w.branch(&again, top, done, &metadata);
        self.w.connect(phis, &[(before, first), (bottom, [&[index], &yields[..]].concat())]);
        Ok(self.w.join(done, &[(before, initial.to_vec()), (bottom, yields)]))
    }

    fn while_loop(&mut self, initial: &[Val], head: &Region, body: &Region) -> Result<Vec<Val>, Error> {
        let [top, inside, done] = [(); 3].map(|()| self.w.new_block());
        let before = self.w.jump(top);
        let phis = self.w.start_with_phis(top, initial);
        let mut passed = self.region(head, &phis.values)?;
        self.w.branch(&passed.remove(0), inside, done, "");
        self.w.start(inside);
        let yields = self.region(body, &passed)?;
        let bottom = self.w.jump(top);
        self.w.connect(phis, &[(before, initial.to_vec()), (bottom, yields)]);
        self.w.start(done);
        Ok(passed)
    }

    /// Aligns an innermost loop to a cache line.
    fn loop_metadata(&mut self, body: &Region) -> String {
        if body.any(&|inst| matches!(inst.op, Op::For | Op::While)) {
            return String::new();
        }
        let id = self.next_metadata;
        self.next_metadata += 1;
        self.loops += &format!("!{id} = distinct !{{!{id}, {ALIGN_LOOP}}}\n");
        format!(", !llvm.loop !{id}")
    }
}
