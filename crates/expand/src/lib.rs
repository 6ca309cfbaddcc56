//! Rewrites loop IR into what LLVM does well on one machine.
//!
//! Afterwards no arithmetic is done on a float narrower than `f32`, every conversion is one that the machine has,
//! and math functions are inline code or calls to the scalar library.

mod arithmetic;
mod convert;
mod expr;
mod format;
mod math;

use std::cell::RefCell;
use std::collections::HashMap;

use oarlock_abi::Level;
use oarlock_ir::{
    Atomic, Binary, Builder, Cast, Elem, Function, Inst, LoopOp, MathFn, Op, Ordering, Pointwise, Unary, Value,
    remove_dead_code, rewrite,
};

use crate::expr::{Expr, Site};
use crate::format::is_narrow;

/// `machine` is the level that code will be emitted for. The function has the parameters of an entry point.
pub fn expand(function: &Function, machine: Level) -> Function {
    let site = Site { builder: RefCell::new(Builder::new("", vec![])), machine };
    let rounded = RefCell::default();
    let mut expanded = rewrite(function, &|rewriter, inst, operands| {
        let result = function.ty(*inst.results.first()?).elem;
        let context = rewriter.get(*function.body.args.first()?);
        let operands: Vec<Expr> = operands.iter().map(|&value| Expr { site: &site, value }).collect();
        // Expressions share the site's builder, so it is lent for the length of one instruction.
        std::mem::swap(&mut rewriter.b, &mut site.builder.borrow_mut());
        let replacement = Expander { context, rounded: &rounded }.inst(inst, &operands, result);
        std::mem::swap(&mut rewriter.b, &mut site.builder.borrow_mut());
        Some(vec![replacement?.value])
    });
    remove_dead_code(&mut expanded);
    expanded
}

/// Whether `op`, on operands of these types, calls the scalar library for every element.
pub fn calls_library(op: Pointwise, operands: &[Elem], machine: Level) -> bool {
    let Pointwise::Math(function) = op else { return false };
    let site = Site { builder: RefCell::new(Builder::new("", vec![])), machine };
    let operand = |&elem: &Elem| {
        let value = site.builder.borrow_mut().param("", if is_narrow(elem) { Elem::F32 } else { elem });
        Expr { site: &site, value }
    };
    let operands: Vec<Expr> = operands.iter().map(operand).collect();
    math::inline(function, &operands, || operands[0]).is_none()
}

struct Expander<'a> {
    context: Value,
    /// Each bf16 result as an `f32`, so that a chain of operations never packs and unpacks it.
    rounded: &'a RefCell<HashMap<Value, Value>>,
}

impl Expander<'_> {
    fn inst<'a>(&self, inst: &Inst, operands: &[Expr<'a>], result: Elem) -> Option<Expr<'a>> {
        match (&inst.op, operands) {
            (&Op::Map(op), [_, ..]) => self.pointwise(op, operands, result),
            (&Op::Loop(LoopOp::Atomic(Atomic::Update(Binary::FAdd), ordering)), &[pointer, term])
                if is_narrow(result) =>
            {
                Some(atomic_add(pointer, term, ordering))
            }
            _ => None,
        }
    }

    fn pointwise<'a>(&self, op: Pointwise, operands: &[Expr<'a>], result: Elem) -> Option<Expr<'a>> {
        let x = operands[0];
        match op {
            Pointwise::Select => None,
            Pointwise::Cast(Cast::Float) if x.elem() == Elem::F32 && is_narrow(result) => {
                Some(self.narrow(x, result, convert::round_to_bf16))
            }
            Pointwise::Cast(Cast::Float) if is_narrow(x.elem()) && result == Elem::F32 => Some(self.widen(x)),
            Pointwise::Cast(op) => convert::cast(op, x, result),
            Pointwise::Unary(Unary::FNeg | Unary::FAbs) if is_narrow(result) => Some(change_sign(op, x)),
            _ if operands.iter().any(|operand| is_narrow(operand.elem())) => Some(self.in_f32(op, operands, result)),
            Pointwise::Math(function) => Some(math::apply(function, operands, self.context)),
            Pointwise::Fma if !x.machine().has_fma() => Some(
                arithmetic::single_step(operands).unwrap_or_else(|| math::apply(MathFn::Fma, operands, self.context)),
            ),
            Pointwise::Unary(op) => arithmetic::round(op, x),
            Pointwise::Binary(op) => arithmetic::divide(op, x, operands[1]),
            _ => None,
        }
    }

    fn in_f32<'a>(&self, op: Pointwise, operands: &[Expr<'a>], result: Elem) -> Expr<'a> {
        let wide: Vec<Expr> = operands.iter().map(|&operand| self.widen(operand)).collect();
        let elem = if is_narrow(result) { Elem::F32 } else { result };
        let value = self.pointwise(op, &wide, elem).unwrap_or_else(|| wide[0].apply(op, &wide[1..], elem));
        match op {
            _ if elem == result => value,
            // An instruction's NaN is an operand's or the default one, and neither has low bits to carry from.
            Pointwise::Binary(_) => self.narrow(value, result, convert::round_number_to_bf16),
            _ => self.narrow(value, result, convert::round_to_bf16),
        }
    }

    fn widen<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        self.rounded.borrow().get(&x.value).map_or_else(|| convert::widen(x), |&wide| x.with(wide))
    }

    /// Builds both forms of a bf16; the one that goes unused is dead code.
    fn narrow<'a>(&self, x: Expr<'a>, to: Elem, round_to_bf16: fn(Expr) -> Expr) -> Expr<'a> {
        if to != Elem::BF16 {
            return convert::narrow(x, to);
        }
        let wide = round_to_bf16(x);
        if !convert::has_bf16_instruction(x) {
            return convert::bf16_of(wide);
        }
        let narrow = convert::narrow(x, to);
        self.rounded.borrow_mut().insert(narrow.value, wide.value);
        narrow
    }
}

/// `FNeg` or `FAbs`, on the bits. Where there is no -0, zero and NaN stay as they are.
fn change_sign(op: Pointwise, x: Expr) -> Expr {
    let format = format::Format::of(x.elem());
    let magnitude = x.bits() & (format.sign - 1);
    let changed = if op == Pointwise::Unary(Unary::FAbs) { magnitude } else { x.bits() ^ format.sign };
    if format.unsigned_zero { changed.unless(magnitude.eq(0), x.bits()) } else { changed }.bits_as(x.elem())
}

/// Compare-and-swap until no other thread has come between.
fn atomic_add<'a>(pointer: Expr<'a>, term: Expr<'a>, ordering: Ordering) -> Expr<'a> {
    let (elem, types) = (term.elem(), [term.ty()]);
    let first = pointer.apply(LoopOp::Atomic(Atomic::Load, Ordering::Relaxed), &[], elem);
    let expected = term.build(|b| b.open(&types)[0]);
    let sum = convert::narrow(convert::widen(expected) + convert::widen(term), elem);
    let found = pointer.apply(LoopOp::Atomic(Atomic::CompareExchange, ordering), &[expected, sum], elem);
    let again = !found.bits().eq(expected.bits());
    term.build(|b| {
        let head = b.close(vec![again.value, found.value]);
        let passed = b.open(&types);
        let body = b.close(passed);
        b.push(Op::While, &[first.value], &types, vec![head, body])[0]
    })
}
