//! Writes the text form. Values are numbered as they appear, so that equal functions print alike.

use std::fmt::{self, Formatter};

use rustc_hash::FxHashMap;

use super::names::{quote, spell, spell_constant};
use crate::{Function, Inst, Loc, Location, Op, Region, Value};

struct Printer<'a, 'f> {
    function: &'a Function,
    out: &'a mut Formatter<'f>,
    names: FxHashMap<Value, String>,
    location: &'a Location,
}

impl fmt::Display for Function {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        let nowhere = Location::default();
        Printer { function: self, out, names: <_>::default(), location: &nowhere }.function()
    }
}

/// Whether a name can stand bare: it is an identifier, and neither a keyword nor a numbered value.
fn is_plain(name: &str) -> bool {
    let numbered = name.strip_prefix('v').is_some_and(|rest| rest.parse::<u64>().is_ok());
    let identifier =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    identifier && !numbered && name != "yield"
}

impl Printer<'_, '_> {
    fn function(&mut self) -> fmt::Result {
        let Function { name, param_names, body, .. } = self.function;
        let mut params = vec![];
        for (index, (name, &param)) in param_names.iter().zip(&body.args).enumerate() {
            let bare = is_plain(name) && !param_names[..index].contains(name);
            let label = if bare { name.clone() } else { format!("v{index} {}", quote(name)) };
            self.names.insert(param, if bare { name.clone() } else { format!("v{index}") });
            params.push(format!("{label}: {}", self.function.ty(param)));
        }
        write!(self.out, "fn {}({})", if is_plain(name) { name.clone() } else { quote(name) }, params.join(", "))?;
        self.location(Loc(0))?;
        self.block(body, 0)?;
        writeln!(self.out)
    }

    fn location(&mut self, loc: Loc) -> fmt::Result {
        let new = self.function.location(loc);
        match std::mem::replace(&mut self.location, new) {
            old if old == new => Ok(()),
            old if old.file == new.file => write!(self.out, " @ {}", new.line),
            _ => write!(self.out, " @ {}:{}", quote(&new.file), new.line),
        }
    }

    fn define(&mut self, values: &[Value]) -> String {
        let define = |&value: &Value| {
            let next = format!("v{}", self.names.len());
            format!("{}: {}", self.names.entry(value).or_insert(next), self.function.ty(value))
        };
        values.iter().map(define).collect::<Vec<_>>().join(", ")
    }

    fn uses(&mut self, values: &[Value]) -> fmt::Result {
        values.iter().enumerate().try_for_each(|(index, value)| {
            let name = self.names.get(value).map_or("undefined", String::as_str);
            write!(self.out, "{} {name}", if index == 0 { "" } else { "," })
        })
    }

    fn block(&mut self, region: &Region, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        writeln!(self.out, " {{")?;
        for inst in &region.insts {
            write!(self.out, "{indent}  ")?;
            self.inst(inst, depth + 1)?;
        }
        if !region.yields.is_empty() {
            write!(self.out, "{indent}  yield")?;
            self.uses(&region.yields)?;
            writeln!(self.out)?;
        }
        write!(self.out, "{indent}}}")
    }

    fn inst(&mut self, inst: &Inst, depth: usize) -> fmt::Result {
        if !inst.results.is_empty() {
            let results = self.define(&inst.results);
            write!(self.out, "{results} = ")?;
        }
        self.out.write_str(&spell(&inst.op))?;
        if let (Op::Const(bits), &[result]) = (&inst.op, &inst.results[..]) {
            write!(self.out, " {}", spell_constant(self.function.ty(result).elem, *bits))?;
        }
        self.uses(&inst.operands)?;
        self.location(inst.loc)?;
        for (index, region) in inst.regions.iter().enumerate() {
            if inst.op == Op::If && index == 1 {
                self.out.write_str(" else")?;
            }
            if !region.args.is_empty() {
                let args = self.define(&region.args);
                write!(self.out, " ({args})")?;
            }
            self.block(region, depth)?;
        }
        writeln!(self.out)
    }
}
