//! Translates the syntax tree to tile IR. This file walks it, and handles the operations that hold other code.

mod arith;
mod branches;
mod constant;
mod flow_graph;
mod memory;
mod scaled_dot;
mod tiles;

use std::rc::Rc;

use oarlock_ir::{Builder, Error, Function, Loc, Location, Op, Region, TileOp, Type, Value};
use rustc_hash::FxHashMap;

use crate::syntax::{Aliases, Block, Module, Operation, Origin, Use};
use crate::{MAX_NESTING, MAX_OPERATIONS};

/// A problem becomes an [`Error`] at the innermost operation around it.
enum Fault {
    Problem(String),
    Located(Error),
}

impl<T: Into<String>> From<T> for Fault {
    fn from(problem: T) -> Fault {
        Fault::Problem(problem.into())
    }
}

impl Fault {
    fn at(self, location: &Location, name: &str) -> Error {
        match self {
            Fault::Problem(problem) => Error::new(location, format!("`{name}`: {problem}")),
            Fault::Located(error) => error,
        }
    }
}

type Result<T> = std::result::Result<T, Fault>;

/// An operation with its operands translated.
struct Instance<'a> {
    op: &'a Operation<'a>,
    operands: Vec<Value>,
    types: Vec<Type>,
}

impl Instance<'_> {
    fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands[..].try_into().map_err(|_| format!("it has {} operands, not {N}", self.operands.len()).into())
    }

    /// The operands, of which some are optional. Without a list of which are present, the last ones are absent.
    fn optional<const N: usize>(&self) -> Result<[Option<Value>; N]> {
        let present: Vec<u8> = match self.op.attribute("operandSegmentSizes") {
            Some(_) => self.op.ints("operandSegmentSizes")?,
            None => (0..N).map(|index| (index < self.operands.len()).into()).collect(),
        };
        if present.len() != N || present.iter().filter(|&&count| count == 1).count() != self.operands.len() {
            return Err(WRONG_OPERANDS.into());
        }
        let mut operands = self.operands.iter().copied();
        Ok(std::array::from_fn(|index| if present[index] == 1 { operands.next() } else { None }))
    }

    fn ty(&self) -> Result<Type> {
        if let [ty] = self.types[..] { Ok(ty) } else { Err("it must have one result".into()) }
    }
}

const WRONG_OPERANDS: &str = "it has the wrong number of operands";

struct Translator<'a> {
    b: Builder,
    aliases: &'a Aliases<'a>,
    functions: FxHashMap<&'a str, &'a Operation<'a>>,
    /// The functions being inlined, outermost first.
    calls: Vec<&'a str>,
    values: FxHashMap<Use<'a>, Value>,
    locations: FxHashMap<(Rc<str>, u32), Loc>,
    depth: usize,
    size: usize,
}

pub fn kernel<'a>(module: &'a Module<'a>) -> std::result::Result<Function, Error> {
    let members = module.root.regions.iter().flatten().flat_map(|block| &block.operations);
    let named = members.filter(|op| op.name == "tt.func").filter_map(|op| Some((op.text("sym_name").ok()?, op)));
    let functions: Vec<_> = named.collect();
    let mut public = functions.iter().filter(|(_, op)| op.text("sym_visibility").unwrap_or("public") == "public");
    let (Some(&(name, entry)), None) = (public.next(), public.next()) else {
        return Err(Error::new(&Location::default(), "the module must have exactly one public `tt.func`"));
    };
    let line = module.aliases.resolve(&entry.loc).line;
    let location = line.clone().map(|(file, line)| Location { file: file.to_string(), line }).unwrap_or_default();
    let mut translator = Translator {
        b: Builder::new(name, vec![location.clone()]),
        aliases: &module.aliases,
        functions: functions.into_iter().collect(),
        calls: vec![name],
        values: <_>::default(),
        locations: line.into_iter().map(|line| (line, Loc(0))).collect(),
        depth: 0,
        size: 0,
    };
    translator.entry(entry).map_err(|fault| fault.at(&location, &entry.name))?;
    Ok(translator.b.finish())
}

fn regions<'a, const N: usize>(op: &'a Operation<'a>) -> Result<&'a [Vec<Block<'a>>; N]> {
    op.regions[..].try_into().map_err(|_| format!("it has {} regions, not {N}", op.regions.len()).into())
}

impl<'a> Translator<'a> {
    fn entry(&mut self, function: &'a Operation<'a>) -> Result<()> {
        let [body] = regions(function)?;
        let mut params = vec![];
        for (index, arg) in body.iter().take(1).flat_map(|block| &block.args).enumerate() {
            let name =
                self.aliases.resolve(&arg.loc).name.map_or_else(|| format!("arg{index}"), |name| name.to_string());
            let ty = arg.ty.get().map_err(|problem| format!("parameter `{name}`: {problem}"))?;
            if !ty.is_scalar() {
                return Err(format!("parameter `{name}` is a tile").into());
            }
            params.push(self.b.param(&name, ty.elem));
        }
        if self.inline(body, &params)?.is_empty() { Ok(()) } else { Err("a kernel cannot return a value".into()) }
    }

    fn grow(&mut self, operations: usize) -> Result<()> {
        self.size += operations;
        if self.size > MAX_OPERATIONS {
            return Err(
                format!("with its calls inlined, the kernel exceeds the limit of {MAX_OPERATIONS} operations").into()
            );
        }
        Ok(())
    }

    /// Every recursion goes through here, which bounds the stack of this pass and of later ones.
    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(format!("loops, branches and calls nest deeper than the limit of {MAX_NESTING}").into());
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// Runs `translate` at the operation's location. One with no line of the user's stays at its parent's.
    fn at<T>(
        &mut self,
        op: &'a Operation<'a>,
        translate: impl FnOnce(&mut Self, &Instance<'a>) -> Result<T>,
    ) -> Result<T> {
        let outer = self.b.loc;
        let result = self.locate(op).and_then(|instance| translate(self, &instance));
        let result = result.map_err(|fault| Fault::Located(fault.at(self.b.location(), &op.name)));
        self.b.loc = outer;
        result
    }

    fn locate(&mut self, op: &'a Operation<'a>) -> Result<Instance<'a>> {
        if let Origin { line: Some(key), .. } = self.aliases.resolve(&op.loc) {
            let add =
                |(file, line): &(Rc<str>, u32)| self.b.add_location(Location { file: file.to_string(), line: *line });
            self.b.loc = *self.locations.entry(key).or_insert_with_key(add);
        }
        // Long lists and texts count too, so that the limit bounds time and memory.
        let attributes: usize = op.attributes.iter().map(|(_, attribute)| attribute.size()).sum();
        self.grow(1 + (op.operands.len() + op.result_types.len()) / 8 + attributes / 256)?;
        let value = |name: &Use| self.values.get(name).copied().ok_or_else(|| format!("{} is not defined", name.0));
        let operands = op.operands.iter().map(value).collect::<std::result::Result<_, _>>()?;
        let types = op.result_types.iter().map(|ty| ty.get()).collect::<std::result::Result<_, _>>()?;
        Ok(Instance { op, operands, types })
    }

    fn operation(&mut self, op: &'a Operation<'a>) -> Result<()> {
        self.at(op, |this, instance| {
            let results = this.results(instance)?;
            if this.b.types(&results) != instance.types {
                return Err(format!("it gives {:?}, but declares {:?}", this.b.types(&results), instance.types).into());
            }
            let names = op.results.iter().flat_map(|&(name, count)| (0..count).map(move |index| (name, index)));
            this.values.extend(names.zip(results));
            Ok(())
        })
    }

    fn results(&mut self, instance: &Instance<'a>) -> Result<Vec<Value>> {
        let Instance { op, operands, types } = instance;
        let structured: Op = match op.name.as_str() {
            "tt.call" => return self.call(op.text("callee")?, operands),
            "tt.map_elementwise" => return self.map_elementwise(instance),
            "scf.if" => Op::If,
            "scf.for" if op.attribute("unsignedCmp").is_some() => {
                return Err("unsigned bounds are not supported".into());
            }
            "scf.for" => Op::For,
            "scf.while" => Op::While,
            "tt.reduce" => TileOp::Reduce { axis: op.int("axis")? }.into(),
            "tt.scan" => TileOp::Scan { axis: op.int("axis")?, reverse: op.int_or("reverse", 0)? != 0 }.into(),
            _ => return self.leaf(instance),
        };
        let regions = op.regions.iter().map(|blocks| self.region(blocks)).collect::<Result<_>>()?;
        Ok(self.b.push(structured, operands, types, regions))
    }

    /// Kept out of line, so that its locals do not weigh on the recursion.
    #[inline(never)]
    fn leaf(&mut self, instance: &Instance) -> Result<Vec<Value>> {
        if instance.op.name == "arith.constant" {
            let elements = constant::elements(instance)?;
            self.grow(elements.len() - 1)?;
            return Ok(vec![constant::build(&mut self.b, instance.ty()?, &elements)]);
        }
        if let Some(value) = arith::translate(&mut self.b, instance)? {
            return Ok(vec![value]);
        }
        match memory::translate(&mut self.b, instance)? {
            Some(values) => Ok(values),
            None => tiles::translate(&mut self.b, instance),
        }
    }

    fn region(&mut self, blocks: &'a [Block<'a>]) -> Result<Region> {
        let args = blocks.iter().take(1).flat_map(|block| &block.args);
        let args = self.b.open(&args.map(|arg| arg.ty.get()).collect::<std::result::Result<Vec<_>, _>>()?);
        let yields = if blocks.is_empty() { vec![] } else { self.inline(blocks, &args)? };
        Ok(self.b.close(yields))
    }

    fn call(&mut self, name: &'a str, args: &[Value]) -> Result<Vec<Value>> {
        let callee = *self.functions.get(name).ok_or_else(|| format!("there is no function `{name}`"))?;
        if self.calls.contains(&name) {
            return Err(format!("`{name}` calls itself, and recursion is not supported").into());
        }
        let [body] = regions(callee)?;
        self.calls.push(name);
        let outer = std::mem::take(&mut self.values);
        let results = self.inline(body, args);
        self.values = outer;
        self.calls.pop();
        results
    }

    /// The region takes `pack` neighbouring lanes of each operand, and yields as many of each result.
    fn map_elementwise(&mut self, instance: &Instance<'a>) -> Result<Vec<Value>> {
        let Instance { op, operands, types } = instance;
        let ([body], pack) = (regions(op)?, op.int::<u32>("pack")?);
        let region = self.region(body)?;
        if pack == 1 {
            return Ok(self.b.push(TileOp::ForEachLane.into(), operands, types, vec![region]));
        }
        let all = [&self.b.types(operands)[..], types].concat();
        if !pack.is_power_of_two() || all.iter().any(|ty| ty.lanes() < pack) {
            return Err(format!("a pack of {pack} does not divide the tile").into());
        }
        if (region.args.len(), region.yields.len()) != (operands.len() * pack as usize, types.len() * pack as usize) {
            return Err(format!("its region does not take and yield packs of {pack}").into());
        }
        let dealt: Vec<Value> = operands.iter().flat_map(|&tile| tiles::deal(&mut self.b, tile, pack)).collect();
        let hand = |ty: &Type| vec![Type::tile(ty.elem, &[ty.lanes() / pack]); pack as usize];
        let hands: Vec<Type> = types.iter().flat_map(hand).collect();
        let hands = self.b.push(TileOp::ForEachLane.into(), &dealt, &hands, vec![region]);
        Ok(hands.chunks(pack as usize).zip(types).map(|(hands, &ty)| tiles::collect(&mut self.b, hands, ty)).collect())
    }
}
