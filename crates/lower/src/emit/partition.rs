//! A partition: a stretch of a row along which each expression has one simple form.
//!
//! Whatever could break a form (an integer that wraps, a bound that is crossed, a remainder that starts over)
//! ends the partition instead. So the forms are exact, and an awkward row only has more and shorter partitions.

use oarlock_ir::{Binary, Cast, Compare, Elem, LoopOp, Pointwise, Unary, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Emitter;
use crate::bits::{self, BitMap, Bits};
use crate::cost::SHORTEST_PARTITION;
use crate::expr::{Expr, Node};
use crate::schedule::{Axes, FixedPeriod, Nest};
use crate::target::FastPath;

/// A position, as an `I64` for each of some sets of bits. Other bits are 0.
#[derive(Clone, Default)]
pub struct Point(Vec<(Bits, Value)>);

impl Point {
    pub fn with(&self, set: Bits, position: Value) -> Point {
        let others = self.0.iter().copied().filter(|(bits, _)| *bits != set);
        Point(others.chain([(set, position)]).collect())
    }

    pub fn get(&self, set: Bits) -> Option<Value> {
        self.0.iter().find(|(bits, _)| *bits == set).map(|(_, position)| *position)
    }

    fn index(&self, em: &mut Emitter, map: &BitMap) -> Value {
        let mut sum = em.count(0);
        for &(set, position) in &self.0 {
            for stretch in bits::stretches(set, |low, high| map.keeps_adjacent(low, high)) {
                let Some(place) = map.get(stretch.trailing_zeros()) else { continue };
                let below = (set & ((1 << stretch.trailing_zeros()) - 1)).count_ones();
                let mut part = em.b.binary_int(Binary::LShr, position, below.into());
                if stretch.ilog2() < set.ilog2() {
                    part = em.b.binary_int(Binary::And, part, i64::from(bits::size(stretch)) - 1);
                }
                let part = em.b.binary_int(Binary::Shl, part, place.into());
                sum = em.b.binary(Binary::Add, sum, part);
            }
        }
        sum
    }
}

/// `start + step * position + minor[lane]`, wrapping. A pointer steps in bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Affine {
    pub start: Value,
    pub step: Value,
    pub minor: Vec<i64>,
    /// Whether the step, even if it is known only at run time, is -1, 0 or 1.
    is_unit: bool,
}

impl Affine {
    /// Its value `offset` positions on.
    pub fn at(&self, em: &mut Emitter, offset: Value) -> Value {
        let offset = em.b.resize(Cast::ZExt, offset, em.b.ty(self.step).elem);
        let advance = em.b.binary(Binary::Mul, offset, self.step);
        let is_pointer = em.b.ty(self.start).elem == Elem::Ptr;
        if is_pointer { em.b.add_ptr(self.start, advance, 1) } else { em.b.binary(Binary::Add, self.start, advance) }
    }

    fn has_minor(&self) -> bool {
        self.minor.iter().any(|&offset| offset != 0)
    }
}

#[derive(Clone, Debug)]
pub enum Form {
    Uniform(Value),
    Affine(Affine),
    Varying,
}

#[derive(Clone)]
pub struct Partition<'a> {
    pub axes: &'a Axes,
    /// Where the partition begins.
    pub point: Point,
    /// Its length less one. It shrinks as forms are found, so read it after all of them.
    pub last: Value,
    /// Whether no integer wraps, and no bound falls, between the minor lanes of one position: no length mends that.
    pub exact: Value,
    /// The comparisons that may end the partition. `None` if nothing may, so that whatever would is varying.
    splits: Option<&'a FxHashSet<Expr>>,
    forms: FxHashMap<Expr, Form>,
    /// The affine forms that the partition ends in time for, each with whether it is signed.
    unwrapped: Vec<(Affine, bool)>,
}

impl Emitter {
    /// `expr` with the bits of `point` fixed.
    pub fn pin(&mut self, expr: Expr, point: &Point) -> Expr {
        self.shift(expr, point, point.0.iter().map(|(bits, _)| bits).sum())
    }

    /// `expr` from `point` on, without the bits that are `fixed`. It must be affine along sets that keep some bits.
    pub fn shift(&mut self, expr: Expr, point: &Point, fixed: Bits) -> Expr {
        let mut pinned = vec![];
        for part in self.exprs.parts([expr]) {
            let (Node::Index(map), elem) = (self.exprs[part].node, self.exprs[part].elem) else { continue };
            let offset = point.index(self, &map);
            let offset = self.b.resize(Cast::ZExt, offset, elem);
            let free = map.pairs().filter(|(bit, _)| fixed >> bit & 1 == 0).collect();
            let (free, offset) = (self.exprs.leaf(Node::Index(free), elem), self.lift(offset));
            pinned.push((part, self.exprs.binary(Binary::Add, free, offset)));
        }
        self.exprs.replace(expr, &pinned)
    }

    /// A position along `axis` from which on `mask`, which depends on nothing else, is off.
    pub fn extent(&mut self, mask: Expr, axis: Bits) -> Value {
        let (axes, splits) = (Axes::along(axis, 1), self.exprs.parts([mask]).into_iter().collect());
        let (zero, size) = (self.count(0), self.count(bits::size(axis)));
        // Whether the mask is on at `start`, and where that partition ends.
        let probe = |em: &mut Emitter, start: Value| {
            let mut partition = Partition::new(em, &axes, Point::default().with(axis, start), Some(&splits));
            partition.analyse(em, [mask]);
            let end = em.b.binary(Binary::Add, start, partition.last);
            Some((partition.uniform(mask)?, em.b.binary_int(Binary::Add, end, 1)))
        };
        let is_affine = |part: &Expr| match self.exprs[*part].node {
            Node::Index(map) => bits::stretches(axis, |low, high| map.keeps_adjacent(low, high)).len() == 1,
            _ => true,
        };
        if !splits.iter().all(is_affine) {
            return size;
        }
        let Some((first_on, first_end)) = probe(self, zero) else { return size };
        let second_start = self.b.binary_int(Binary::UMin, first_end, i64::from(bits::size(axis)) - 1);
        let Some((second_on, second_end)) = probe(self, second_start) else { return size };
        let more = self.b.compare(Compare::SLt, second_end, size);
        let more = self.b.binary(Binary::Or, more, second_on);
        let extent = self.b.select(first_on, first_end, zero);
        self.b.select(more, size, extent)
    }

    /// The value of `expr` at one position.
    pub fn value_at(&mut self, expr: Expr, point: &Point) -> Value {
        let axes = Axes::along(0, 1);
        let form = Partition::new(self, &axes, point.clone(), None).form(self, expr);
        let Form::Uniform(value) = form else { unreachable!("nothing varies without a row") };
        value
    }
}

impl<'a> Partition<'a> {
    /// A partition from `point` to the end of the row, until forms shorten it.
    pub fn new(em: &mut Emitter, axes: &'a Axes, point: Point, splits: Option<&'a FxHashSet<Expr>>) -> Partition<'a> {
        let (end, start) = (em.count(bits::size(axes.row) - 1), point.get(axes.row).unwrap_or_else(|| em.count(0)));
        let (last, exact) = (em.b.binary(Binary::Sub, end, start), em.b.int(Elem::I1, 1));
        Partition { axes, point, last, exact, splits, forms: FxHashMap::default(), unwrapped: vec![] }
    }

    /// What is left of this partition from `offset` on, with the forms that are known so far.
    pub fn rest(&self, em: &mut Emitter, offset: Value) -> Partition<'a> {
        let start = self.point.get(self.axes.row).unwrap_or_else(|| em.count(0));
        let point = self.point.with(self.axes.row, em.b.binary(Binary::Add, start, offset));
        let last = em.b.binary(Binary::Sub, self.last, offset);
        let mut moved = |affine: &Affine| Affine { start: affine.at(em, offset), ..affine.clone() };
        let mut known = Vec::from_iter(&self.forms);
        known.sort_by_key(|(expr, _)| **expr);
        let form = |(&expr, form): (&Expr, &Form)| {
            (expr, if let Form::Affine(affine) = form { Form::Affine(moved(affine)) } else { form.clone() })
        };
        let forms = known.into_iter().map(form).collect();
        let unwrapped = self.unwrapped.iter().map(|(affine, signed)| (moved(affine), *signed)).collect();
        Partition { point, last, forms, unwrapped, ..*self }
    }

    /// For the rest of a whole period, from `offset` to `length`: finds its first partition from those alone, so that
    /// nothing depends on which period it is.
    pub fn fix(&mut self, em: &mut Emitter, period: &FixedPeriod, [offset, length]: [Value; 2]) {
        let left = em.b.binary(Binary::Sub, length, offset);
        self.last = em.b.binary_int(Binary::Sub, left, 1);
        if let Some(Form::Affine(remainder)) = period.remainder.and_then(|remainder| self.forms.get_mut(&remainder)) {
            remainder.start = em.b.resize(Cast::ZExt, offset, em.b.ty(remainder.start).elem);
            period.parts.iter().for_each(|part| _ = self.forms.remove(part));
            self.analyse(em, period.parts.iter().copied());
        }
    }

    /// Whether this is the partition that a row normally takes, and not the last resort.
    pub fn is_usual(&self) -> bool {
        self.splits.is_some()
    }

    pub fn analyse(&mut self, em: &mut Emitter, roots: impl IntoIterator<Item = Expr>) {
        for root in roots {
            self.form(em, root);
        }
    }

    pub fn analyse_nest(&mut self, em: &mut Emitter, nest: &Nest) {
        nest.stores.iter().for_each(|store| self.analyse_mask(em, store.to.mask));
        self.analyse(em, nest.roots());
    }

    pub fn length(&self, em: &mut Emitter) -> Value {
        em.b.binary_int(Binary::Add, self.last, 1)
    }

    /// Accesses take a mask apart, which may give expressions that are not among its parts.
    pub fn analyse_mask(&mut self, em: &mut Emitter, mask: Expr) {
        let conjuncts = em.exprs.conjuncts(mask);
        self.analyse(em, conjuncts);
    }

    /// The form of an expression that has been analysed.
    pub fn known(&self, expr: Expr) -> &Form {
        &self.forms[&expr]
    }

    pub fn uniform(&self, expr: Expr) -> Option<Value> {
        if let Form::Uniform(value) = self.known(expr) { Some(*value) } else { None }
    }

    /// The same for an expression that may not have been analysed.
    pub fn known_uniform(&self, expr: Expr) -> Option<Value> {
        self.forms.contains_key(&expr).then(|| self.uniform(expr))?
    }

    fn form(&mut self, em: &mut Emitter, expr: Expr) -> Form {
        if let Some(form) = self.forms.get(&expr) {
            return form.clone();
        }
        let (node, elem) = (em.exprs[expr].node, em.exprs[expr].elem);
        let args: Vec<Form> = em.exprs[expr].args.clone().into_iter().map(|arg| self.form(em, arg)).collect();
        let uniform: Option<Vec<Value>> = em.exprs[expr].args.iter().map(|&arg| self.uniform(arg)).collect();
        let form = match (node, uniform) {
            (Node::Const(bits), _) => Form::Uniform(em.b.constant(elem, bits)),
            (Node::Scalar(value), _) => Form::Uniform(value),
            (Node::Base(buffer), _) => Form::Uniform(em.address(buffer)),
            (Node::Index(map), _) => self.index(em, &map, elem),
            (Node::Map(op), Some(values)) => Form::Uniform(em.b.op(op, &values, elem)),
            (Node::Map(op), None) => self.mapped(em, expr, op, &args).unwrap_or(Form::Varying),
            // A wrong form of its mask or address must not lead to an access.
            (Node::Load(_), Some(values)) => Form::Uniform(match em.b.binary(Binary::And, values[1], self.exact) {
                mask if em.b.bits_of(mask) == Some(1) => em.b.load(values[0], elem),
                mask => em.b.op(LoopOp::MaskedLoad, &[values[0], mask, values[2]], elem),
            }),
            (Node::Load(_), None) => {
                self.analyse_mask(em, em.exprs[expr].args[1]);
                Form::Varying
            }
            (Node::Argument(_), _) => unreachable!("arguments are replaced before a nest is built"),
        };
        self.forms.insert(expr, form.clone());
        form
    }

    fn index(&self, em: &mut Emitter, map: &BitMap, elem: Elem) -> Form {
        let start = self.point.index(em, map);
        let start = em.b.resize(Cast::ZExt, start, elem);
        if map.sources() & (self.axes.row | self.axes.minor_bits()) == 0 {
            return Form::Uniform(start);
        }
        let step = em.b.int(elem, map.apply(self.axes.row & self.axes.row.wrapping_neg()).into());
        let is_unit = em.b.bits_of(step).is_some_and(|step| step <= 1);
        Form::Affine(Affine { start, step, minor: self.axes.minor_offsets(map), is_unit })
    }

    pub fn affine(&self, em: &mut Emitter, form: &Form) -> Option<Affine> {
        match *form {
            Form::Uniform(start) if !em.b.ty(start).elem.is_float() => {
                let step = em.b.int(em.b.ty(start).elem.as_int(), 0);
                Some(Affine { start, step, minor: vec![0; self.axes.minor_lanes() as usize], is_unit: true })
            }
            Form::Affine(ref affine) => Some(affine.clone()),
            _ => None,
        }
    }

    fn mapped(&mut self, em: &mut Emitter, expr: Expr, op: Pointwise, args: &[Form]) -> Option<Form> {
        use Binary::*;
        let elem = em.exprs[expr].elem;
        if elem.is_float() || (elem == Elem::I1 && !matches!(op, Pointwise::Compare(_))) {
            return None;
        }
        let affines: Vec<Affine> = args.iter().map(|arg| self.affine(em, arg)).collect::<Option<_>>()?;
        let affine = match (op, args, &affines[..]) {
            (Pointwise::Binary(op @ (Add | Sub)), _, [a, b]) => {
                let start = em.b.binary(op, a.start, b.start);
                sum(em, start, a, b, if op == Add { 1 } else { -1 })
            }
            (Pointwise::Binary(Mul), [_, Form::Uniform(factor)], [affine, _])
            | (Pointwise::Binary(Mul), [Form::Uniform(factor), _], [_, affine]) => scaled(em, affine, *factor)?,
            (Pointwise::Binary(Shl), [_, Form::Uniform(shift)], [affine, _]) => {
                let one = em.b.int(elem, 1);
                let factor = em.b.binary(Shl, one, *shift);
                scaled(em, affine, factor)?
            }
            (Pointwise::AddPtr(scale), _, [pointer, offset]) => {
                let offset = self.extended(em, offset, Cast::SExt, Elem::I64)?;
                let start = em.b.add_ptr(pointer.start, offset.start, scale);
                sum(em, start, pointer, &offset, scale.into())
            }
            (Pointwise::Cast(cast @ (Cast::SExt | Cast::ZExt)), _, [affine]) => {
                self.extended(em, affine, cast, elem)?
            }
            (Pointwise::Cast(cast @ (Cast::Trunc | Cast::Bitcast)), _, [affine]) => Affine {
                start: em.b.cast(cast, affine.start, elem),
                step: em.b.cast(cast, affine.step, elem.as_int()),
                ..affine.clone()
            },
            (Pointwise::Compare(op @ (Compare::SLt | Compare::ULt)), _, [a, b]) if self.splits?.contains(&expr) => {
                return self.less(em, a, b, op == Compare::SLt).map(Form::Uniform);
            }
            (Pointwise::Unary(Unary::Abs), _, [a])
                if self.splits?.contains(&expr) && em.target.allows(FastPath::AffineFolds) =>
            {
                let zero = Form::Uniform(em.b.int(elem, 0));
                let zero = self.affine(em, &zero)?;
                let (is_negative, start) = (self.less(em, a, &zero, true)?, em.b.binary(Sub, zero.start, a.start));
                let negated = sum(em, start, &zero, a, -1);
                selected(em, is_negative, &negated, a)?
            }
            (Pointwise::Select, [Form::Uniform(condition), ..], [_, a, b]) => selected(em, *condition, a, b)?,
            (Pointwise::Binary(op @ (SMin | SMax | UMin | UMax)), _, [a, b]) if self.splits?.contains(&expr) => {
                let less = self.less(em, a, b, matches!(op, SMin | SMax))?;
                if matches!(op, SMin | UMin) { selected(em, less, a, b)? } else { selected(em, less, b, a)? }
            }
            (Pointwise::Binary(op @ (SDiv | UDiv | SRem | URem)), [_, Form::Uniform(divisor)], [affine, _]) => {
                return self.divided(em, op, affine, *divisor);
            }
            _ => return None,
        };
        Some(if em.b.bits_of(affine.step) == Some(0) && !affine.has_minor() {
            Form::Uniform(affine.start)
        } else {
            Form::Affine(affine)
        })
    }

    /// Ends the partition after as many further steps of `step` as fit in the unsigned `room`.
    pub fn limit(&mut self, em: &mut Emitter, room: Value, step: i64) {
        let room = em.b.cast(Cast::ZExt, room, Elem::I64);
        let steps = em.b.binary_int(Binary::UDiv, room, step.unsigned_abs() as i64);
        self.last = em.b.binary(Binary::UMin, self.last, steps);
    }

    /// Ends the partition before `affine` wraps.
    fn keep_from_wrapping(&mut self, em: &mut Emitter, affine: &Affine, signed: bool) -> Option<()> {
        self.splits?;
        let (elem, key) = (em.b.ty(affine.start).elem, (affine.clone(), signed));
        if self.unwrapped.contains(&key) {
            return Some(());
        }
        // Flipping the sign bit turns the signed order into the unsigned one.
        let mut room_below = em.b.binary_int(Binary::Xor, affine.start, i64::from(signed) << (elem.bits() - 1));
        let mut room_above = em.b.not(room_below);
        let minor = || affine.minor.iter().map(|&offset| elem.signed(offset as u64));
        for (room, needed) in [(&mut room_below, minor().min()?.wrapping_neg()), (&mut room_above, minor().max()?)] {
            if needed != 0 {
                let short = em.b.compare_int(Compare::ULt, *room, needed);
                let enough = em.b.not(short);
                self.exact = em.b.binary(Binary::And, self.exact, enough);
                *room = em.b.binary_int(Binary::Sub, *room, needed);
            }
        }
        match em.b.int_of(affine.step) {
            Some(0) => {}
            Some(step) => self.limit(em, if step > 0 { room_above } else { room_below }, step),
            None if affine.is_unit => {
                let falls = em.b.compare_int(Compare::SLt, affine.step, 0);
                let room = em.b.select(falls, room_below, room_above);
                self.limit(em, room, 1);
            }
            None if elem.bits() > 32 => return None,
            None => {
                let falls = em.b.compare_int(Compare::SLt, affine.step, 0);
                let (room, size) = (em.b.select(falls, room_below, room_above), em.b.unary(Unary::Abs, affine.step));
                let [room, size] = [room, size].map(|value| em.b.cast(Cast::ZExt, value, Elem::I64));
                // Wrapping is too rare to be worth a division.
                let span = em.b.binary(Binary::Mul, size, self.last);
                let (wraps, alone) = (em.b.compare(Compare::ULt, room, span), em.count(0));
                self.last = em.b.select(wraps, alone, self.last);
            }
        }
        self.unwrapped.push(key);
        Some(())
    }

    fn extended(&mut self, em: &mut Emitter, affine: &Affine, cast: Cast, to: Elem) -> Option<Affine> {
        let from = em.b.ty(affine.start).elem;
        if from != to && (em.b.bits_of(affine.step) != Some(0) || affine.has_minor()) {
            self.keep_from_wrapping(em, affine, cast == Cast::SExt)?;
        }
        Some(Affine {
            start: em.b.cast(cast, affine.start, to),
            step: em.b.cast(Cast::SExt, affine.step, to),
            minor: affine.minor.iter().map(|&offset| from.signed(offset as u64)).collect(),
            is_unit: affine.is_unit,
        })
    }

    /// Whether `a < b` at the start. The partition ends where that changes.
    fn less(&mut self, em: &mut Emitter, a: &Affine, b: &Affine, signed: bool) -> Option<Value> {
        let elem = em.b.ty(a.start).elem;
        if elem == Elem::Ptr {
            return None;
        }
        let (Some(a_step), Some(b_step)) = (em.b.int_of(a.step), em.b.int_of(b.step)) else {
            return self.less_by_unit_steps(em, a, b, signed);
        };
        let closing = a_step.checked_sub(b_step)?;
        if a.has_minor() || b.has_minor() {
            return self.less_in_minor_lanes(em, [a, b], closing, signed);
        }
        self.keep_from_wrapping(em, a, signed)?;
        self.keep_from_wrapping(em, b, signed)?;
        let less = em.b.compare(if signed { Compare::SLt } else { Compare::ULt }, a.start, b.start);
        if closing != 0 {
            let (lead, endless) = (em.b.binary(Binary::Sub, a.start, b.start), em.count(-1));
            // b - a - 1 = not(a - b)
            let room = if closing > 0 { em.b.not(lead) } else { lead };
            let room = em.b.cast(Cast::ZExt, room, Elem::I64);
            let room = if closing > 0 { em.b.select(less, room, endless) } else { em.b.select(less, endless, room) };
            self.limit(em, room, closing);
        }
        Some(less)
    }

    /// The same where one side stands still, and the other may rise, fall or stand, as after an earlier fold.
    fn less_by_unit_steps(&mut self, em: &mut Emitter, a: &Affine, b: &Affine, signed: bool) -> Option<Value> {
        if !is_unit_sum(em, a, b) || a.has_minor() || b.has_minor() || !em.target.allows(FastPath::AffineFolds) {
            return None;
        }
        self.keep_from_wrapping(em, a, signed)?;
        self.keep_from_wrapping(em, b, signed)?;
        let less = em.b.compare(if signed { Compare::SLt } else { Compare::ULt }, a.start, b.start);
        let (lead, closing) = (em.b.binary(Binary::Sub, a.start, b.start), em.b.binary(Binary::Sub, a.step, b.step));
        let ([rises, falls], gap) = ([1, -1].map(|by| em.b.compare_int(Compare::Eq, closing, by)), em.b.not(lead));
        let (will_change, room) = (em.b.select(less, rises, falls), em.b.select(less, gap, lead));
        let (room, endless) = (em.b.cast(Cast::ZExt, room, Elem::I64), em.count(-1));
        let room = em.b.select(will_change, room, endless);
        self.limit(em, room, 1);
        Some(less)
    }

    /// The same for all lanes of a position, as in pairs along a row. One that the bound falls within is inexact.
    fn less_in_minor_lanes(
        &mut self,
        em: &mut Emitter,
        [a, b]: [&Affine; 2],
        closing: i64,
        signed: bool,
    ) -> Option<Value> {
        let elem = em.b.ty(a.start).elem;
        let offsets = |affine: &Affine| Vec::from_iter(affine.minor.iter().map(|&offset| elem.signed(offset as u64)));
        let spread = offsets(if a.has_minor() { a } else { b });
        let (low, high) = (*spread.iter().min()?, *spread.iter().max()?);
        // On AVX-512 the mask costs nothing.
        if em.target.has_free_masks() || a.has_minor() == b.has_minor() || high.abs_diff(low) >= closing.unsigned_abs()
        {
            return None;
        }
        self.keep_from_wrapping(em, a, signed)?;
        self.keep_from_wrapping(em, b, signed)?;
        let mut in_lane = |offset: i64| {
            let [a, b] = [a, b].map(|affine| Affine {
                start: em.b.binary_int(Binary::Add, affine.start, if affine.has_minor() { offset } else { 0 }),
                minor: vec![0; affine.minor.len()],
                ..*affine
            });
            self.less(em, &a, &b, signed)
        };
        let (lowest, highest) = (in_lane(low)?, in_lane(high)?);
        let agree = em.b.compare(Compare::Eq, lowest, highest);
        self.exact = em.b.binary(Binary::And, self.exact, agree);
        Some(lowest)
    }

    /// The quotient is uniform and the remainder affine, until the remainder reaches the divisor.
    fn divided(&mut self, em: &mut Emitter, op: Binary, affine: &Affine, divisor: Value) -> Option<Form> {
        let step = em.b.int_of(affine.step).filter(|&step| step > 0 && !affine.has_minor())?;
        let is_short = em.b.int_of(divisor).is_some_and(|divisor| divisor / step < SHORTEST_PARTITION);
        if is_short || !em.target.allows(FastPath::AffineDivision) {
            return None;
        }
        let signed = matches!(op, Binary::SDiv | Binary::SRem);
        self.keep_from_wrapping(em, affine, signed)?;
        let quotient = em.b.binary(if signed { Binary::SDiv } else { Binary::UDiv }, affine.start, divisor);
        let remainder = em.b.binary(if signed { Binary::SRem } else { Binary::URem }, affine.start, divisor);
        let (top, none) = (em.b.binary_int(Binary::Sub, divisor, 1), em.b.int(em.b.ty(divisor), 0));
        let unusual = if signed {
            let positive = em.b.binary(Binary::SMax, divisor, none);
            let sign = em.b.binary_int(Binary::Sub, positive, 1);
            let signs = em.b.binary(Binary::Or, affine.start, sign);
            em.b.compare(Compare::SLt, signs, none)
        } else {
            em.b.compare(Compare::Eq, divisor, none)
        };
        let room = em.b.binary(Binary::Sub, top, remainder);
        let room = em.b.select(unusual, none, room);
        self.limit(em, room, step);
        Some(match op {
            Binary::SDiv | Binary::UDiv => Form::Uniform(quotient),
            _ => Form::Affine(Affine { start: remainder, ..affine.clone() }),
        })
    }
}

/// `a + b * factor`, given its start.
fn sum(em: &mut Emitter, start: Value, a: &Affine, b: &Affine, factor: i64) -> Affine {
    let b_step = em.b.binary_int(Binary::Mul, b.step, factor);
    let minor = a.minor.iter().zip(&b.minor).map(|(a, b)| a.wrapping_add(b.wrapping_mul(factor))).collect();
    let is_unit = is_unit_sum(em, a, b) && factor.abs() == 1;
    Affine { start, step: em.b.binary(Binary::Add, a.step, b_step), minor, is_unit }
}

/// Whether the sum and the difference of their steps are -1, 0 or 1.
fn is_unit_sum(em: &Emitter, a: &Affine, b: &Affine) -> bool {
    a.is_unit && b.is_unit && [a, b].iter().any(|side| em.b.bits_of(side.step) == Some(0))
}

fn scaled(em: &mut Emitter, affine: &Affine, factor: Value) -> Option<Affine> {
    let minor_factor = if affine.has_minor() { em.b.int_of(factor)? } else { 0 };
    Some(Affine {
        start: em.b.binary(Binary::Mul, affine.start, factor),
        step: em.b.binary(Binary::Mul, affine.step, factor),
        minor: affine.minor.iter().map(|offset| offset.wrapping_mul(minor_factor)).collect(),
        is_unit: affine.is_unit && em.b.int_of(factor).is_some_and(|factor| (-1..=1).contains(&factor)),
    })
}

fn selected(em: &mut Emitter, condition: Value, a: &Affine, b: &Affine) -> Option<Affine> {
    (a.minor == b.minor).then(|| Affine {
        start: em.b.select(condition, a.start, b.start),
        step: em.b.select(condition, a.step, b.step),
        minor: a.minor.clone(),
        is_unit: a.is_unit && b.is_unit,
    })
}
