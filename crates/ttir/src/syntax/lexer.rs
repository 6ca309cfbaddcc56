//! Splits MLIR text into tokens, one at a time.

use oarlock_ir::{Error, Location};

use crate::MAX_NESTING;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Word,
    Number,
    String,
    /// A name after one of `% ^ # ! @`, which is part of the token.
    Sigil(u8),
    Punctuation,
    End,
}

pub struct Lexer<'a> {
    text: &'a str,
    start: usize,
    previous_end: usize,
    depth: usize,
    pub kind: Kind,
    pub token: &'a str,
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$.".contains(&byte)
}

fn span(bytes: &[u8], from: usize, test: impl Fn(u8) -> bool) -> usize {
    from + bytes[from..].iter().take_while(|&&byte| test(byte)).count()
}

fn number_length(bytes: &[u8]) -> usize {
    if bytes.starts_with(b"0x") {
        return span(bytes, 2, |byte| byte.is_ascii_hexdigit());
    }
    let end = span(bytes, 1, |byte| byte.is_ascii_digit() || byte == b'.');
    match bytes[end..] {
        [b'e' | b'E', b'+' | b'-' | b'0'..=b'9', ..] => span(bytes, end + 2, |byte| byte.is_ascii_digit()),
        _ => end,
    }
}

/// `None` if the string never ends.
fn string_length(bytes: &[u8]) -> Option<usize> {
    let mut end = 1;
    while *bytes.get(end)? != b'"' {
        end += if bytes[end] == b'\\' { 2 } else { 1 };
    }
    Some(end + 1)
}

fn unescape(mut rest: &[u8]) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16).unwrap_or(0) as u8;
    let mut bytes = vec![];
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', high, low, ..] if high.is_ascii_hexdigit() => (digit(high) << 4 | digit(low), 3),
            [b'\\', byte, ..] => (byte, 2),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Lexer<'a> {
        let mut lexer = Lexer { text, start: 0, previous_end: 0, depth: 0, kind: Kind::End, token: "" };
        lexer.restart(0);
        lexer
    }

    fn restart(&mut self, from: usize) {
        let mut rest = self.text[from..].trim_ascii_start();
        while rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n').trim_ascii_start();
        }
        let bytes = rest.as_bytes();
        let (kind, length) = match *bytes {
            [] => (Kind::End, 0),
            [b'"', ..] => string_length(bytes).map_or((Kind::Punctuation, bytes.len()), |end| (Kind::String, end)),
            [b'-', b'>', ..] => (Kind::Punctuation, 2),
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => (Kind::Number, number_length(bytes)),
            [sigil @ (b'%' | b'^'), ..] => (Kind::Sigil(sigil), span(bytes, 1, |byte| is_name(byte) || byte == b'-')),
            [sigil @ (b'#' | b'!' | b'@'), ..] => (Kind::Sigil(sigil), span(bytes, 1, is_name)),
            [first, ..] if is_name(first) => (Kind::Word, span(bytes, 1, is_name)),
            _ => (Kind::Punctuation, rest.chars().next().map_or(0, char::len_utf8)),
        };
        (self.previous_end, self.start) = (from, self.text.len() - rest.len());
        (self.kind, self.token) = (kind, &rest[..length]);
    }

    pub fn advance(&mut self) -> &'a str {
        let token = self.token;
        self.restart(self.start + token.len());
        token
    }

    pub fn position(&self) -> usize {
        self.start
    }

    /// The text of the tokens taken since `position`.
    pub fn since(&self, position: usize) -> &'a str {
        &self.text[position..self.previous_end.max(position)]
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        let line = self.text[..self.start].matches('\n').count() as u32 + 1;
        Error::new(&Location { file: "<ttir>".into(), line }, message)
    }

    pub fn expected(&self, what: &str) -> Error {
        let found: String = self.token.chars().take(40).collect();
        let found = if self.kind == Kind::End { "the end of the text".into() } else { format!("`{found}`") };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn take(&mut self, kind: Kind, what: &str) -> Result<&'a str> {
        if self.kind == kind { Ok(self.advance()) } else { Err(self.expected(what)) }
    }

    pub fn string(&mut self) -> Result<String> {
        let token = self.take(Kind::String, "a string")?;
        Ok(unescape(&token.as_bytes()[1..token.len() - 1]))
    }

    pub fn number(&mut self) -> Result<u32> {
        let number = self.token.parse().map_err(|_| self.expected("a count"))?;
        self.advance();
        Ok(number)
    }

    /// Takes the `128x` of a shape, where the usual tokens would swallow the `x`.
    pub fn dimension(&mut self) -> Option<u32> {
        let bytes = self.text.as_bytes();
        let end = span(bytes, self.start, |byte| byte.is_ascii_digit());
        let size = self.text[self.start..end].parse().ok().filter(|_| bytes.get(end) == Some(&b'x'))?;
        self.restart(end + 1);
        Some(size)
    }

    /// Items separated by commas, up to and including `close`.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![];
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips to just after the bracket that closes one already taken.
    pub fn skip_to_close(&mut self) -> Result<()> {
        let mut open = 1;
        while open > 0 {
            match self.token {
                "" => return Err(self.expected("a closing bracket")),
                "<" | "(" | "[" | "{" => open += 1,
                ">" | ")" | "]" | "}" => open -= 1,
                _ => {}
            }
            self.advance();
        }
        Ok(())
    }

    /// Every recursive rule goes through here, which bounds the stack.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("the text nests deeper than the limit of {MAX_NESTING}")));
        }
        self.depth += 1;
        let result = rule(self);
        self.depth -= 1;
        result
    }
}
