//! Inline PTX that has a meaning on any machine: straight-line code on registers, with no memory access and no
//! knowledge of threads. Each register becomes a tile of integers.

mod compare;
mod convert;
mod float;
mod integer;
mod registers;
mod statement;

use oarlock_ir::{Builder, Cast, Elem, Shape, TileOp, Type, Value};

use self::registers::{Format, Registers, join_bits, split_bits};
use self::statement::{Item, Statement};
use crate::libdevice::bits;

/// These bound the operations that one text can become.
const MAX_PACK: u32 = 64;
const MAX_ITEMS: usize = 1024;

/// Operands and results have one shape, and the text handles `pack` lanes at a time. The error is the part of the text
/// that is not understood.
pub fn inline_asm(
    b: &mut Builder,
    text: &str,
    constraints: &str,
    pack: u32,
    operands: &[Value],
    results: &[Type],
) -> Result<Vec<Value>, String> {
    let code = statement::without_comments(text);
    let items = statement::parse(&code).filter(|items| items.len() <= MAX_ITEMS).ok_or(text)?;
    let shape = results.first().filter(|_| pack.is_power_of_two() && pack <= MAX_PACK).ok_or(text)?.shape;
    if let Some(value) = lane_by_lane(b, &items, pack, operands, results) {
        return Ok(vec![value]);
    }
    let mut registers = bind(b, constraints, pack, shape, operands, results).ok_or(text)?;
    for item in &items {
        match item {
            Item::Open => registers.open(),
            Item::Close => registers.close().ok_or(text)?,
            Item::Statement(statement) => run(b, &mut registers, statement).ok_or(statement.text)?,
        }
    }
    let mut names = (0..).map(|number| format!("${number}"));
    let mut result = |ty: &Type| {
        let (count, mut lanes) = (lanes_in_register(ty.elem, pack), vec![]);
        for name in names.by_ref().take((pack / count) as usize) {
            let word = registers.last_value(b, &name, integer_of(ty.elem.bits() * count)?)?;
            lanes.extend(split_bits(b, word, count)?);
        }
        let joined = interleave(b, &lanes, shape);
        Some(b.cast(Cast::Bitcast, joined, ty.elem))
    };
    results.iter().map(&mut result).collect::<Option<_>>().ok_or_else(|| text.into())
}

/// One instruction on pairs of halves, with a lane in each half, needs no packing.
fn lane_by_lane(b: &mut Builder, items: &[Item], pack: u32, operands: &[Value], results: &[Type]) -> Option<Value> {
    let mut statements = items.iter().filter_map(|item| if let Item::Statement(it) = item { Some(it) } else { None });
    let (statement, None, &[result]) = (statements.next()?, statements.next(), results) else { return None };
    let (instruction, ["$0", sources @ ..]) = (float::Instruction::parse(statement.mnemonic)?, &statement.operands[..])
    else {
        return None;
    };
    let is_half = |elem: Elem| elem.bits() == 16;
    if (instruction.lanes, pack) != (2, 2) || statement.guard.is_some() || !is_half(result.elem) {
        return None;
    }
    let mut source = |name: &&str| {
        let &operand = operands.get(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)?;
        is_half(b.ty(operand).elem).then(|| b.cast(Cast::Bitcast, operand, instruction.elem))
    };
    let sources: Vec<Value> = sources.iter().map(&mut source).collect::<Option<_>>()?;
    let value = instruction.apply(b, &sources)?;
    Some(b.cast(Cast::Bitcast, value, result.elem))
}

/// Triton puts as many lanes into a register as fit in 32 bits.
fn lanes_in_register(elem: Elem, pack: u32) -> u32 {
    (32 / elem.bits()).clamp(1, pack)
}

fn integer_of(bits: u32) -> Option<Elem> {
    [Elem::I1, Elem::I8, Elem::I16, Elem::I32, Elem::I64].into_iter().find(|elem| elem.bits() == bits)
}

/// Makes the registers `$0`, `$1` and so on: the results' first, then the operands'.
fn bind(
    b: &mut Builder,
    constraints: &str,
    pack: u32,
    shape: Shape,
    operands: &[Value],
    results: &[Type],
) -> Option<Registers> {
    let mut contents: Vec<(Elem, Option<Value>)> = vec![];
    for ty in results {
        let count = lanes_in_register(ty.elem, pack);
        contents.extend(vec![(integer_of(ty.elem.bits() * count)?, None); (pack / count) as usize]);
    }
    for &operand in operands {
        let operand = bits(b, operand);
        for lanes in deinterleave(b, operand, pack).chunks(lanes_in_register(b.ty(operand).elem, pack) as usize) {
            let word = join_bits(b, lanes)?;
            contents.push((b.ty(word).elem, Some(word)));
        }
    }
    let mut registers = Registers::new(if shape.size() < pack || pack == 1 { shape } else { packs(shape, pack) });
    let mut letters = constraints.split(',').map(|constraint| constraint.trim().trim_start_matches(['=', '&']));
    for (number, (natural, value)) in contents.into_iter().enumerate() {
        let elem = match letters.next().unwrap_or_default() {
            "b" => Elem::I1,
            "h" => Elem::I16,
            "r" | "f" => Elem::I32,
            "l" | "d" => Elem::I64,
            "" | "c" | "n" => natural,
            _ => return None,
        };
        (natural.bits() <= elem.bits()).then_some(())?;
        registers.declare(format!("${number}"), elem, value.map(|value| b.resize(Cast::ZExt, value, elem)));
    }
    Some(registers)
}

fn packs(shape: Shape, pack: u32) -> Shape {
    Shape::new(&[shape.size() / pack])
}

/// For each position in a pack, its lanes. A tile that is smaller than a pack fills every position.
fn deinterleave(b: &mut Builder, tile: Value, pack: u32) -> Vec<Value> {
    let Type { elem, shape } = b.ty(tile);
    if pack == 1 || shape.size() < pack {
        return vec![tile; pack as usize];
    }
    let pairs = b.op(TileOp::Reshape, &[tile], Type::tile(elem, &[shape.size() / 2, 2]));
    let halves = b.push(TileOp::Split.into(), &[pairs], &[Type::tile(elem, &[shape.size() / 2]); 2], vec![]);
    let [even, odd] = [halves[0], halves[1]].map(|half| deinterleave(b, half, pack / 2));
    even.into_iter().zip(odd).flat_map(<[Value; 2]>::from).collect()
}

/// Undoes [`deinterleave`].
fn interleave(b: &mut Builder, positions: &[Value], shape: Shape) -> Value {
    if positions.len() == 1 || (shape.size() as usize) < positions.len() {
        return positions[0];
    }
    let (elem, half) = (b.ty(positions[0]).elem, shape.size() / 2);
    let halves = [0, 1].map(|first| {
        let alternate: Vec<Value> = positions[first..].iter().step_by(2).copied().collect();
        interleave(b, &alternate, Shape::new(&[half]))
    });
    let pairs = b.op(TileOp::Join, &halves, Type::tile(elem, &[half, 2]));
    b.op(TileOp::Reshape, &[pairs], Type { elem, shape })
}

fn run(b: &mut Builder, registers: &mut Registers, statement: &Statement) -> Option<()> {
    let words: Vec<&str> = statement.mnemonic.split('.').collect();
    match words[..] {
        // A launch ends before the next begins, and a sleep may take no time.
        ["griddepcontrol", _] | ["nanosleep", _] => return Some(()),
        ["", "reg", ..] => return registers.declare_all(statement),
        _ => {}
    }
    let (destination, sources) = statement.operands.split_first()?;
    let format = Format::named(words.last()?)?;
    let mut read = |b: &mut Builder, index: usize, elem| registers.read(b, sources.get(index)?, elem);
    let (value, signed) = match (&words[..words.len() - 1], sources.len()) {
        (["mov"], 1) => (read(b, 0, format.whole())?, false),
        (["selp"], 3) => {
            let (yes, no) = (read(b, 0, format.whole())?, read(b, 1, format.whole())?);
            let condition = read(b, 2, Elem::I1)?;
            (b.select(condition, yes, no), false)
        }
        (["setp", modifiers @ ..], count) => (compare::setp(b, modifiers, format, count, &mut read)?, false),
        (["cvt", modifiers @ .., to], count) if *to != "tf32" => {
            let to = Format::named(to)?;
            (convert::cvt(b, modifiers, to, format, count, &mut read)?, to.signed)
        }
        (name, count) if format.elem.is_int() => (integer::apply(b, name, format, count, &mut read)?, format.signed),
        (_, count) => {
            let instruction = float::Instruction::parse(statement.mnemonic)?;
            let sources: Vec<Vec<Value>> =
                (0..count).map(|index| format.lanes_of(b, index, &mut read)).collect::<Option<_>>()?;
            let lane = |lane| instruction.apply(b, &sources.iter().map(|source| source[lane]).collect::<Vec<_>>());
            let lanes: Vec<Value> = (0..format.lanes as usize).map(lane).collect::<Option<_>>()?;
            (join_bits(b, &lanes)?, false)
        }
    };
    let guard = match statement.guard {
        Some(name) => Some(registers.read(b, name, Elem::I1)?),
        None => None,
    };
    registers.write(b, destination, value, signed, guard)
}
