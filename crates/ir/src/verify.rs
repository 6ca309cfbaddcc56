//! Checks that a function is well formed: each value is defined once and before its uses, each op belongs to the
//! IR at hand, and its operands, regions and results have the types that it states.

mod signature;

use crate::text::spell;
use crate::{Elem, Error, Function, Inst, Loc, Op, Region, Type, Value};

pub fn verify_tile(function: &Function) -> Result<(), Error> {
    verify(function, false)
}

/// Takes any scalar parameters, so that a fragment can be checked as well as an entry point.
pub fn verify_loop(function: &Function) -> Result<(), Error> {
    verify(function, true)
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Visible,
    OutOfScope,
}

struct Verifier<'a> {
    function: &'a Function,
    is_loop_ir: bool,
    states: Vec<State>,
}

/// The types of an instruction, or of a region's arguments and yields.
struct Signature {
    inputs: Vec<Type>,
    outputs: Vec<Type>,
}

fn verify(function: &Function, is_loop_ir: bool) -> Result<(), Error> {
    if function.locations.is_empty() {
        return Err(Error::new(&Default::default(), "the function has no location"));
    }
    let mut verifier = Verifier { function, is_loop_ir, states: vec![State::Unseen; function.types.len()] };
    let body = verifier.region(&function.body, Loc(0))?;
    if body.inputs.len() != function.param_names.len() || !body.inputs.iter().all(|ty| ty.is_scalar()) {
        return Err(function.error(Loc(0), "each parameter must be a scalar with a name"));
    }
    if !body.outputs.is_empty() {
        return Err(function.error(Loc(0), "a function yields nothing"));
    }
    Ok(())
}

impl Verifier<'_> {
    fn define(&mut self, values: &[Value]) -> Result<Vec<Type>, String> {
        let define = |&value: &Value| {
            let state = self.states.get_mut(value.index()).ok_or_else(|| format!("{value:?} has no type"))?;
            if std::mem::replace(state, State::Visible) != State::Unseen {
                return Err(format!("{value:?} is defined twice"));
            }
            match self.function.ty(value) {
                ty if self.is_loop_ir && ty != Type::vector(ty.elem, ty.lanes()) => {
                    Err(format!("{ty} is neither a scalar nor a vector"))
                }
                ty => Ok(ty),
            }
        };
        values.iter().map(define).collect()
    }

    fn uses(&self, values: &[Value]) -> Result<Vec<Type>, String> {
        let ty = |&value: &Value| match self.states.get(value.index()) {
            Some(State::Visible) => Ok(self.function.ty(value)),
            Some(State::OutOfScope) => Err(format!("{value:?} is used outside its region")),
            _ => Err(format!("{value:?} is used before it is defined")),
        };
        values.iter().map(ty).collect()
    }

    fn region(&mut self, region: &Region, loc: Loc) -> Result<Signature, Error> {
        let function = self.function;
        let inputs = self.define(&region.args).map_err(|problem| function.error(loc, problem))?;
        region.insts.iter().try_for_each(|inst| self.inst(inst))?;
        let outputs =
            self.uses(&region.yields).map_err(|problem| function.error(loc, format!("`yield`: {problem}")))?;
        for value in region.args.iter().chain(region.insts.iter().flat_map(|inst| &inst.results)) {
            self.states[value.index()] = State::OutOfScope;
        }
        Ok(Signature { inputs, outputs })
    }

    fn inst(&mut self, inst: &Inst) -> Result<(), Error> {
        let function = self.function;
        if inst.loc.0 as usize >= function.locations.len() {
            return Err(function.error(Loc(0), format!("`{}`: its location is not in the table", spell(&inst.op))));
        }
        let error = |problem: String| function.error(inst.loc, format!("`{}`: {problem}", spell(&inst.op)));
        match (&inst.op, self.is_loop_ir) {
            (Op::Tile(_), true) => return Err(error("it is not an op of loop IR".into())),
            (Op::Loop(_), false) => return Err(error("it is not an op of tile IR".into())),
            _ => {}
        }
        let inputs = self.uses(&inst.operands).map_err(error)?;
        let regions = inst.regions.iter().map(|region| self.region(region, inst.loc));
        let regions = regions.collect::<Result<Vec<_>, _>>()?;
        let own = Signature { inputs, outputs: self.define(&inst.results).map_err(error)? };
        if !signature::fits(&inst.op, &own, &regions) {
            let regions: String = regions.iter().map(|region| format!(" {{ {region} }}")).collect();
            return Err(error(format!("it cannot have the types {own}{regions}")));
        }
        if matches!(inst.op, Op::Tile(_)) && inst.regions.iter().any(|region| self.makes_tiles(region)) {
            return Err(error("its region may hold only scalars".into()));
        }
        Ok(())
    }

    fn makes_tiles(&self, region: &Region) -> bool {
        region.any(&|inst| inst.results.iter().any(|&value| !self.function.ty(value).is_scalar()))
    }
}

impl Signature {
    fn is(&self, inputs: &[Type], outputs: &[Type]) -> bool {
        self.inputs == inputs && self.outputs == outputs
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        write!(f, "({}) -> ({})", list(&self.inputs), list(&self.outputs))
    }
}

fn is_scalar(ty: Type, elem: Elem) -> bool {
    ty == elem.into()
}
