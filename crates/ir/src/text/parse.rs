//! Reads the text form. It builds exactly what is written, and leaves the checking of types to the verifiers.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use super::names::{ELEMS, constant_named, op_named, unquote};
use crate::{
    Builder, Elem, Error, Function, Inst, Loc, Location, LoopOp, Op, Pointwise, Region, Shape, TileOp, Type, Value,
};

const MAX_DEPTH: usize = 200;

type Result<T> = std::result::Result<T, Error>;

impl FromStr for Function {
    type Err = Error;

    fn from_str(text: &str) -> Result<Function> {
        let function = Builder::new("", vec![]).finish();
        Parser { rest: text, line: 1, function, names: <_>::default(), loc: Loc(0) }.function()
    }
}

struct Parser<'a> {
    rest: &'a str,
    line: u32,
    function: Function,
    names: FxHashMap<&'a str, Value>,
    loc: Loc,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-+%".contains(c)
}

impl<'a> Parser<'a> {
    fn error(&self, message: impl Into<String>) -> Error {
        Error::new(&Location { file: "<text>".into(), line: self.line }, message)
    }

    /// A word, a quoted string or one character, a line's end included; empty at the end of the text.
    fn peek(&mut self) -> &'a str {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\r']);
        if self.rest.starts_with("//") {
            self.rest = self.rest.trim_start_matches(|c| c != '\n');
        }
        let end = match self.rest.chars().next() {
            Some('"') => {
                let mut escaped = true;
                let closes = |c: char| {
                    let closes = c == '"' && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                };
                self.rest.find(closes).map(|end| end + 1)
            }
            Some(c) if !is_word(c) => Some(c.len_utf8()),
            _ => self.rest.find(|c| !is_word(c)),
        };
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.rest = &self.rest[token.len()..];
            self.line += u32::from(token == "\n");
        }
        found
    }

    fn take<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        let token = self.peek();
        let value = read(token).ok_or_else(|| self.error(format!("expected {what}, found {token:?}")))?;
        self.eat(token);
        Ok(value)
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        self.take(&format!("{token:?}"), |found| (found == token).then_some(()))
    }

    fn word(&mut self) -> Result<&'a str> {
        self.take("a name", |token| token.starts_with(is_word).then_some(token))
    }

    fn skip_lines(&mut self) {
        while self.eat("\n") {}
    }

    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in brackets, which may be empty or absent.
    fn list<T>(&mut self, [open, close]: [&str; 2], item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.eat(open) || self.eat(close) {
            return Ok(vec![]);
        }
        let items = self.separated(item)?;
        self.expect(close)?;
        Ok(items)
    }

    fn function(mut self) -> Result<Function> {
        self.skip_lines();
        self.expect("fn")?;
        self.function.name = if self.peek().starts_with('"') { self.string()? } else { self.word()?.into() };
        let params = self.list(["(", ")"], |this| {
            let name = this.word()?;
            let label = if this.peek() == ":" { name.into() } else { this.string()? };
            this.function.param_names.push(label);
            this.argument(name)
        })?;
        self.location()?;
        if self.function.locations.is_empty() {
            self.function.locations.push(Location::default());
        }
        self.function.body = self.block(params, 0)?;
        self.skip_lines();
        self.expect("")?;
        Ok(self.function)
    }

    fn string(&mut self) -> Result<String> {
        self.take("a string", unquote)
    }

    fn number(&mut self) -> Result<u32> {
        self.take("a number", |token| token.parse().ok())
    }

    fn location(&mut self) -> Result<()> {
        if !self.eat("@") {
            return Ok(());
        }
        let mut location = self.function.locations.get(self.loc.0 as usize).cloned().unwrap_or_default();
        if self.peek().starts_with('"') {
            location.file = self.string()?;
            self.expect(":")?;
        }
        location.line = self.number()?;
        let locations = &mut self.function.locations;
        let index = locations.iter().position(|known| *known == location).unwrap_or(locations.len());
        if index == locations.len() {
            locations.push(location);
        }
        self.loc = Loc(index as u32);
        Ok(())
    }

    fn ty(&mut self) -> Result<Type> {
        let elem = self.take("a type", |token| ELEMS.iter().copied().find(|elem| elem.to_string() == token))?;
        let dims = self.list(["[", "]"], Self::number)?;
        Ok(Type { elem, shape: Shape::try_new(&dims).ok_or_else(|| self.error(format!("{dims:?} is not a shape")))? })
    }

    fn define(&mut self, name: &'a str, ty: Type) -> Value {
        let value = Value(self.function.types.len() as u32);
        self.function.types.push(ty);
        self.names.insert(name, value);
        value
    }

    fn argument(&mut self, name: &'a str) -> Result<Value> {
        self.expect(":")?;
        let ty = self.ty()?;
        Ok(self.define(name, ty))
    }

    fn operands(&mut self) -> Result<Vec<Value>> {
        if !self.peek().starts_with(is_word) {
            return Ok(vec![]);
        }
        self.separated(|this| {
            let name = this.word()?;
            this.names.get(name).copied().ok_or_else(|| this.error(format!("`{name}` is not defined")))
        })
    }

    fn block(&mut self, args: Vec<Value>, depth: usize) -> Result<Region> {
        if depth > MAX_DEPTH {
            return Err(self.error(format!("regions nest more than {MAX_DEPTH} deep")));
        }
        let mut region = Region { args, ..Region::default() };
        self.expect("{")?;
        self.skip_lines();
        while !matches!(self.peek(), "}" | "yield") {
            region.insts.push(self.inst(depth)?);
            self.skip_lines();
        }
        if self.eat("yield") {
            region.yields = self.operands()?;
            self.skip_lines();
        }
        self.expect("}")?;
        Ok(region)
    }

    fn results(&mut self) -> Result<Vec<(&'a str, Option<Type>)>> {
        let start = self.rest;
        self.word()?;
        let present = matches!(self.peek(), ":" | "," | "=");
        self.rest = start;
        if !present {
            return Ok(vec![]);
        }
        let results = self.separated(|this| Ok((this.word()?, this.eat(":").then(|| this.ty()).transpose()?)))?;
        self.expect("=")?;
        Ok(results)
    }

    fn op(&mut self, first_result: Option<Type>) -> Result<Op> {
        let name = self.word()?;
        if name == "const" {
            let elem = first_result.ok_or_else(|| self.error("a constant needs a type"))?.elem;
            return self.take(&format!("a constant of type {elem}"), |word| constant_named(elem, word).map(Op::Const));
        }
        let settings = self.list(["[", "]"], |this| this.take("a setting", Some))?;
        op_named(name, &settings).ok_or_else(|| self.error(format!("there is no op `{name}[{}]`", settings.join(", "))))
    }

    fn inst(&mut self, depth: usize) -> Result<Inst> {
        let results = self.results()?;
        let op = self.op(results.first().and_then(|result| result.1))?;
        let operands = self.operands()?;
        self.location()?;
        let mut inst = Inst { op, operands, results: vec![], regions: vec![], loc: self.loc };
        while self.eat("else") || matches!(self.peek(), "(" | "{") {
            let outer = self.names.clone();
            let args = self.list(["(", ")"], |this| this.word().and_then(|name| this.argument(name)))?;
            inst.regions.push(self.block(args, depth + 1)?);
            self.names = outer;
        }
        if inst.op == Op::If && inst.regions.len() == 1 {
            inst.regions.push(Region::default());
        }
        for (index, (name, ty)) in results.into_iter().enumerate() {
            let ty = ty.or_else(|| implied_type(&self.function, &inst, index));
            let ty = ty.ok_or_else(|| self.error(format!("`{name}` needs a type")))?;
            inst.results.push(self.define(name, ty));
        }
        Ok(inst)
    }
}

fn implied_type(function: &Function, inst: &Inst, result: usize) -> Option<Type> {
    use {LoopOp as L, Pointwise as P, TileOp as T};
    let operand = |index: usize| inst.operands.get(index).map(|&value| function.ty(value));
    let yielded = |index: usize| inst.regions.first()?.yields.get(index).map(|&value| function.ty(value));
    match inst.op {
        Op::Map(P::Cast(_)) => None,
        Op::Map(P::Compare(_)) => Some(operand(0)?.with_elem(Elem::I1)),
        Op::Map(P::Select) => operand(1),
        Op::Map(_) => operand(0),
        Op::If | Op::For => yielded(result),
        Op::While => yielded(result + 1),
        Op::Tile(T::ProgramId(_) | T::NumPrograms(_)) => Some(Elem::I32.into()),
        Op::Tile(T::Load { .. } | T::Dot) | Op::Loop(L::MaskedLoad | L::Gather) => operand(2),
        Op::Tile(T::Scan { .. }) => operand(result),
        _ => None,
    }
}
