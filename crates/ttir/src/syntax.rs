//! The syntax tree of MLIR's generic form, with only as much of types and attributes as TTIR needs.

mod attributes;
mod lexer;
mod location;
mod parser;

use oarlock_ir::{Elem, Type};

pub use location::{Aliases, Origin, SourceLoc};
pub use parser::parse;

pub struct Module<'a> {
    pub root: Operation<'a>,
    pub aliases: Aliases<'a>,
}

pub struct Operation<'a> {
    pub name: String,
    /// Each name, and how many results it stands for.
    pub results: Vec<(&'a str, usize)>,
    pub operands: Vec<Use<'a>>,
    pub successors: Vec<&'a str>,
    /// Properties and attributes alike.
    pub attributes: Vec<(String, Attribute<'a>)>,
    pub regions: Vec<Vec<Block<'a>>>,
    pub result_types: Vec<SourceType<'a>>,
    pub loc: SourceLoc<'a>,
}

/// `%name#index`.
pub type Use<'a> = (&'a str, usize);

#[derive(Default)]
pub struct Block<'a> {
    pub label: &'a str,
    pub args: Vec<Argument<'a>>,
    pub operations: Vec<Operation<'a>>,
}

pub struct Argument<'a> {
    pub name: &'a str,
    pub ty: SourceType<'a>,
    pub loc: SourceLoc<'a>,
}

#[derive(Clone, Copy)]
pub enum SourceType<'a> {
    Known {
        ty: Type,
        pointee: Option<Elem>,
    },
    /// The text of a type that tile IR lacks. It is an error only where it is used.
    Other(&'a str),
}

pub enum Attribute<'a> {
    /// A number, `true` or `false`.
    Literal(&'a str),
    /// A string or a symbol's name.
    Text(String),
    /// `[…]`, `array<…>` or `dense<…>`, flattened.
    List(Vec<Attribute<'a>>),
    Other,
}

impl Attribute<'_> {
    /// About how many bytes its text has.
    pub fn size(&self) -> usize {
        1 + match self {
            Attribute::Literal(text) => text.len(),
            Attribute::Text(text) => text.len(),
            Attribute::List(items) => items.iter().map(Attribute::size).sum(),
            Attribute::Other => 0,
        }
    }

    fn int(&self) -> Option<i64> {
        match self {
            Attribute::Literal("true") => Some(1),
            Attribute::Literal("false") => Some(0),
            Attribute::Literal(digits) => digits.parse().ok(),
            _ => None,
        }
    }
}

impl SourceType<'_> {
    pub fn get(self) -> Result<Type, String> {
        match self {
            SourceType::Known { ty, .. } => Ok(ty),
            SourceType::Other(text) if text.starts_with("tensor") => Err(format!(
                "the type {text} is not supported (a tile has sides that are powers of two, a rank of at most {} and \
                 at most 2^{} elements)",
                oarlock_ir::MAX_RANK,
                oarlock_ir::MAX_TILE_LOG2,
            )),
            SourceType::Other(text) => Err(format!("the type {text} is not supported")),
        }
    }
}

impl<'a> Operation<'a> {
    pub fn attribute(&self, name: &str) -> Option<&Attribute<'a>> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    fn read<'s, T>(&'s self, name: &str, read: impl FnOnce(&'s Attribute<'a>) -> Option<T>) -> Result<T, String> {
        self.attribute(name)
            .and_then(read)
            .ok_or_else(|| format!("its attribute `{name}` is missing or not understood"))
    }

    pub fn int<T: TryFrom<i64>>(&self, name: &str) -> Result<T, String> {
        self.read(name, |value| value.int()?.try_into().ok())
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64, String> {
        if self.attribute(name).is_some() { self.int(name) } else { Ok(default) }
    }

    pub fn ints<T: TryFrom<i64>>(&self, name: &str) -> Result<Vec<T>, String> {
        self.read(name, |value| match value {
            Attribute::List(items) => items.iter().map(|item| item.int()?.try_into().ok()).collect(),
            _ => None,
        })
    }

    pub fn text(&self, name: &str) -> Result<&str, String> {
        self.read(name, |value| if let Attribute::Text(text) = value { Some(text.as_str()) } else { None })
    }
}
