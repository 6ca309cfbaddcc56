//! Parses locations, and finds in each the line of the user's code and the name of the variable.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::lexer::{Kind, Lexer, Result};

pub enum SourceLoc<'a> {
    Alias(&'a str),
    Line(Rc<str>, u32),
    Name(Rc<str>, Box<SourceLoc<'a>>),
    /// A call stack, innermost first, or the places of operations that were fused. Empty if unknown.
    Frames(Vec<SourceLoc<'a>>),
}

#[derive(Clone, Default)]
pub struct Origin {
    pub name: Option<Rc<str>>,
    /// The innermost frame outside Triton's own library.
    pub line: Option<(Rc<str>, u32)>,
}

/// An alias refers only to earlier ones, so each is resolved as it is defined and no cycle can form.
#[derive(Default)]
pub struct Aliases<'a>(FxHashMap<&'a str, Origin>);

/// Many projects keep their kernels in a folder named `triton`, so that name alone does not tell.
fn is_in_triton(file: &str) -> bool {
    file.contains("-packages/triton/") || file.contains("/triton/language/")
}

impl<'a> Aliases<'a> {
    pub fn define(&mut self, name: &'a str, loc: &SourceLoc) {
        self.0.insert(name, self.resolve(loc));
    }

    pub fn resolve(&self, loc: &SourceLoc) -> Origin {
        match loc {
            SourceLoc::Alias(name) => self.0.get(name).cloned().unwrap_or_default(),
            SourceLoc::Line(file, line) => {
                Origin { name: None, line: (!is_in_triton(file)).then(|| (file.clone(), *line)) }
            }
            SourceLoc::Name(name, inner) => Origin { name: Some(name.clone()), ..self.resolve(inner) },
            SourceLoc::Frames(frames) => {
                frames.iter().map(|frame| self.resolve(frame)).find(|origin| origin.line.is_some()).unwrap_or_default()
            }
        }
    }
}

impl<'a> Lexer<'a> {
    /// `loc(…)`, which may be absent.
    pub fn location(&mut self) -> Result<SourceLoc<'a>> {
        if self.eat("loc") { self.bracketed_location() } else { Ok(SourceLoc::Frames(vec![])) }
    }

    fn bracketed_location(&mut self) -> Result<SourceLoc<'a>> {
        self.expect("(")?;
        let loc = self.frame()?;
        self.expect(")")?;
        Ok(loc)
    }

    fn frame(&mut self) -> Result<SourceLoc<'a>> {
        self.nested(|this| match (this.kind, this.token) {
            (Kind::Sigil(b'#'), _) => Ok(SourceLoc::Alias(this.advance())),
            (Kind::String, _) => this.line_or_name(),
            (_, "unknown") => this.expect("unknown").map(|()| SourceLoc::Frames(vec![])),
            (_, "callsite") => {
                this.advance();
                this.expect("(")?;
                let callee = this.frame()?;
                this.expect("at")?;
                let caller = this.frame()?;
                this.expect(")")?;
                Ok(SourceLoc::Frames(vec![callee, caller]))
            }
            (_, "fused") => {
                this.advance();
                if this.eat("<") {
                    this.skip_to_close()?;
                }
                this.expect("[")?;
                this.list("]", Self::frame).map(SourceLoc::Frames)
            }
            _ => Err(this.expected("a location")),
        })
    }

    fn line_or_name(&mut self) -> Result<SourceLoc<'a>> {
        let text = self.string()?.into();
        if !self.eat(":") {
            let inner = if self.token == "(" { self.bracketed_location()? } else { SourceLoc::Frames(vec![]) };
            return Ok(SourceLoc::Name(text, inner.into()));
        }
        let line = self.number()?;
        // The column, and the end of a range.
        while self.kind == Kind::Number || matches!(self.token, ":" | "to") {
            self.advance();
        }
        Ok(SourceLoc::Line(text, line))
    }
}
