//! Parses the structure of a module: operations, regions and blocks.

use super::lexer::{Kind, Lexer, Result};
use super::{Aliases, Argument, Block, Module, Operation, Use};

const VALUE: Kind = Kind::Sigil(b'%');
const LABEL: Kind = Kind::Sigil(b'^');

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut lexer = Lexer::new(text);
    let mut aliases = Aliases::default();
    lexer.aliases(&mut aliases)?;
    if lexer.token != "\"builtin.module\"" {
        return Err(lexer.expected("a module in MLIR's generic form"));
    }
    let root = lexer.operation()?;
    lexer.aliases(&mut aliases)?;
    lexer.take(Kind::End, "the end of the text")?;
    Ok(Module { root, aliases })
}

impl<'a> Lexer<'a> {
    fn aliases(&mut self, aliases: &mut Aliases<'a>) -> Result<()> {
        while matches!(self.kind, Kind::Sigil(b'#' | b'!')) {
            let name = self.advance();
            self.expect("=")?;
            if self.token == "loc" {
                aliases.define(name, &self.location()?);
            } else {
                self.attribute()?;
            }
        }
        Ok(())
    }

    fn result(&mut self) -> Result<(&'a str, usize)> {
        Ok((self.take(VALUE, "a value")?, if self.eat(":") { self.number()? as usize } else { 1 }))
    }

    fn operand(&mut self) -> Result<Use<'a>> {
        let name = self.take(VALUE, "a value")?;
        let index = self.token.strip_prefix('#').and_then(|digits| digits.parse().ok());
        if index.is_some() {
            self.advance();
        }
        Ok((name, index.unwrap_or(0)))
    }

    fn operation(&mut self) -> Result<Operation<'a>> {
        let results = if self.kind == VALUE { self.list("=", Self::result)? } else { vec![] };
        let name = self.string()?;
        self.expect("(")?;
        let operands = self.list(")", Self::operand)?;
        let successors = if self.eat("[") { self.list("]", |this| this.take(LABEL, "a block"))? } else { vec![] };
        let mut attributes = vec![];
        if self.eat("<") {
            attributes = self.dictionary()?;
            self.expect(">")?;
        }
        let regions = if self.eat("(") { self.list(")", |this| this.nested(Self::region))? } else { vec![] };
        if self.token == "{" {
            attributes.extend(self.dictionary()?);
        }
        self.expect(":")?;
        let result_types = self.function_type()?;
        if results.iter().map(|(_, count)| count).sum::<usize>() != result_types.len() {
            return Err(self.error(format!("`{name}` does not have one type for each result")));
        }
        Ok(Operation { name, results, operands, successors, attributes, regions, result_types, loc: self.location()? })
    }

    fn argument(&mut self) -> Result<Argument<'a>> {
        let name = self.take(VALUE, "an argument")?;
        self.expect(":")?;
        Ok(Argument { name, ty: self.ty()?, loc: self.location()? })
    }

    fn region(&mut self) -> Result<Vec<Block<'a>>> {
        self.expect("{")?;
        let mut blocks = vec![];
        while !self.eat("}") {
            let mut block = Block::default();
            if self.kind == LABEL {
                block.label = self.advance();
                if self.eat("(") {
                    block.args = self.list(")", Self::argument)?;
                }
                self.expect(":")?;
            }
            while self.kind != LABEL && self.token != "}" {
                block.operations.push(self.operation()?);
            }
            blocks.push(block);
        }
        Ok(blocks)
    }
}
