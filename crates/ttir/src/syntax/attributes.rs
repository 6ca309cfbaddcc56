//! Parses types and attributes.

use oarlock_ir::{Elem, Shape, Type};

use super::lexer::{Kind, Lexer, Result};
use super::{Attribute, SourceType};

fn elem_named(name: &str) -> Option<Elem> {
    Some(match name {
        "i1" => Elem::I1,
        "i8" => Elem::I8,
        "i16" => Elem::I16,
        "i32" => Elem::I32,
        "i64" => Elem::I64,
        "f8E4M3FN" => Elem::F8E4M3,
        "f8E5M2" => Elem::F8E5M2,
        "f8E4M3FNUZ" => Elem::F8E4M3Fnuz,
        "f8E5M2FNUZ" => Elem::F8E5M2Fnuz,
        "f16" => Elem::F16,
        "bf16" => Elem::BF16,
        "f32" => Elem::F32,
        "f64" => Elem::F64,
        _ => return None,
    })
}

impl<'a> Lexer<'a> {
    pub fn ty(&mut self) -> Result<SourceType<'a>> {
        let start = self.position();
        Ok(self.nested(Self::known_type)?.unwrap_or_else(|| SourceType::Other(self.since(start))))
    }

    fn known_type(&mut self) -> Result<Option<SourceType<'a>>> {
        if self.token == "(" {
            return self.function_type().map(|_| None);
        }
        if !matches!(self.kind, Kind::Word | Kind::Sigil(b'!')) {
            return Err(self.expected("a type"));
        }
        let name = self.advance();
        if !self.eat("<") {
            return Ok(elem_named(name).map(|elem| SourceType::Known { ty: elem.into(), pointee: None }));
        }
        let dims: Vec<u32> = std::iter::from_fn(|| self.dimension()).collect();
        let inner = matches!(self.kind, Kind::Word | Kind::Sigil(b'!')).then(|| self.ty()).transpose()?;
        // An address space or an encoding may follow; neither changes what a value is.
        self.skip_to_close()?;
        Ok(match (name, inner) {
            ("tensor", Some(SourceType::Known { ty, pointee })) if ty.is_scalar() => {
                Shape::try_new(&dims).map(|shape| SourceType::Known { ty: Type { shape, ..ty }, pointee })
            }
            ("!tt.ptr", Some(SourceType::Known { ty, .. })) if ty.is_scalar() && dims.is_empty() => {
                Some(SourceType::Known { ty: Elem::Ptr.into(), pointee: Some(ty.elem) })
            }
            _ => None,
        })
    }

    /// Returns the types of the results.
    pub fn function_type(&mut self) -> Result<Vec<SourceType<'a>>> {
        self.expect("(")?;
        self.list(")", Self::ty)?;
        self.expect("->")?;
        if self.eat("(") { self.list(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    pub fn dictionary(&mut self) -> Result<Vec<(String, Attribute<'a>)>> {
        self.expect("{")?;
        self.list("}", |this| {
            let key = if this.kind == Kind::String { this.string()? } else { this.take(Kind::Word, "a name")?.into() };
            Ok((key, if this.eat("=") { this.attribute()? } else { Attribute::Literal("true") }))
        })
    }

    pub fn attribute(&mut self) -> Result<Attribute<'a>> {
        let value = self.nested(Self::untyped_attribute)?;
        if self.eat(":") {
            self.ty()?;
        }
        Ok(value)
    }

    fn flat_list(&mut self, close: &str) -> Result<Attribute<'a>> {
        let items = self.list(close, Self::attribute)?.into_iter();
        let flatten = |item| if let Attribute::List(inner) = item { inner } else { vec![item] };
        Ok(Attribute::List(items.flat_map(flatten).collect()))
    }

    fn untyped_attribute(&mut self) -> Result<Attribute<'a>> {
        match (self.kind, self.token) {
            (Kind::Number, _) | (_, "true" | "false") => Ok(Attribute::Literal(self.advance())),
            (Kind::String, _) => self.string().map(Attribute::Text),
            (Kind::Sigil(b'@'), _) => match &self.advance()[1..] {
                "" => self.string().map(Attribute::Text),
                name => Ok(Attribute::Text(name.into())),
            },
            (_, "[") => self.expect("[").and_then(|()| self.flat_list("]")),
            (_, "{") => self.dictionary().map(|_| Attribute::Other),
            (_, "(") => self.ty().map(|_| Attribute::Other),
            (_, "dense" | "array") => {
                let typed = self.advance() == "array";
                self.expect("<")?;
                if typed {
                    self.ty()?;
                    self.eat(":");
                }
                self.flat_list(">")
            }
            (Kind::Word | Kind::Sigil(b'#' | b'!'), _) => {
                self.advance();
                if self.eat("<") || self.eat("(") {
                    self.skip_to_close()?;
                }
                Ok(Attribute::Other)
            }
            _ => Err(self.expected("an attribute")),
        }
    }
}
