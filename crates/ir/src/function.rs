//! The container of both IRs.

use crate::{Error, Location, Op, Type};

/// An SSA value: a region's argument or an instruction's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// An index into [`Function::locations`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Loc(pub u32);

#[derive(Clone, Debug, PartialEq)]
pub struct Inst {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub regions: Vec<Region>,
    pub loc: Loc,
}

impl Inst {
    /// Visits this instruction, then all within it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        visit(self);
        self.regions.iter().for_each(|region| region.walk(visit));
    }

    /// Whether `test` holds for this instruction or one within it.
    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        test(self) || self.regions.iter().any(|region| region.any(test))
    }
}

/// Straight-line code, which sees the values defined before it in enclosing regions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    pub args: Vec<Value>,
    pub insts: Vec<Inst>,
    pub yields: Vec<Value>,
}

impl Region {
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Inst)) {
        self.insts.iter().for_each(|inst| inst.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Inst) -> bool) -> bool {
        self.insts.iter().any(|inst| inst.any(test))
    }
}

/// In tile IR, one program of a kernel. In loop IR, the entry point, with the parameters of
/// [`oarlock_abi::Entry`]. The body's arguments are the parameters, all scalars, and it yields nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: String,
    pub param_names: Vec<String>,
    pub body: Region,
    /// Indexed by [`Value`].
    pub types: Vec<Type>,
    /// Indexed by [`Loc`]; the first is the function's own.
    pub locations: Vec<Location>,
}

impl Function {
    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    pub fn location(&self, loc: Loc) -> &Location {
        &self.locations[loc.0 as usize]
    }

    pub fn error(&self, loc: Loc, message: impl Into<String>) -> Error {
        Error::new(self.location(loc), message)
    }

    /// The instruction that defines each value; `None` for the arguments of regions.
    pub fn definitions(&self) -> Vec<Option<&Inst>> {
        let mut definitions = vec![None; self.types.len()];
        self.body.walk(&mut |inst| inst.results.iter().for_each(|result| definitions[result.index()] = Some(inst)));
        definitions
    }
}
