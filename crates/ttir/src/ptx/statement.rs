//! Splits PTX into statements.

pub enum Item<'a> {
    Open,
    Close,
    Statement(Statement<'a>),
}

pub struct Statement<'a> {
    pub text: &'a str,
    /// The predicate that it runs under, as `p` or `!p`.
    pub guard: Option<&'a str>,
    pub mnemonic: &'a str,
    /// A vector, such as `{a, b}`, is one operand.
    pub operands: Vec<&'a str>,
}

pub fn without_comments(mut text: &str) -> String {
    let mut code = String::new();
    while let Some((start, _)) = text.match_indices('/').find(|&(at, _)| text[at + 1..].starts_with(['/', '*'])) {
        let end = if text[start..].starts_with("//") { "\n" } else { "*/" };
        code.extend([&text[..start], " "]);
        text = text[start + 2..].split_once(end).map_or("", |(_, rest)| rest);
    }
    code + text
}

pub fn parse(mut code: &str) -> Option<Vec<Item<'_>>> {
    let mut items = vec![];
    loop {
        code = code.trim_start_matches(|c: char| c.is_whitespace() || c == ';');
        let (item, rest) = match code.chars().next() {
            None => return Some(items),
            Some('{') => (Item::Open, &code[1..]),
            Some('}') => (Item::Close, &code[1..]),
            Some(_) => {
                let (text, rest) = code.split_once(';').unwrap_or((code, ""));
                (Item::Statement(statement(text.trim_end())?), rest)
            }
        };
        items.push(item);
        code = rest;
    }
}

fn statement(text: &str) -> Option<Statement<'_>> {
    let (guard, rest) = match text.strip_prefix('@') {
        Some(rest) => rest.split_once(char::is_whitespace).map(|(guard, rest)| (Some(guard), rest.trim_start()))?,
        None => (None, text),
    };
    let (mnemonic, rest) = rest.split_at(rest.find(|c: char| c.is_whitespace() || c == '{').unwrap_or(rest.len()));
    let mut in_vector = false;
    let separates = |c: char| {
        in_vector = (in_vector || c == '{') && c != '}';
        c == ',' && !in_vector
    };
    Some(Statement { text, guard, mnemonic, operands: rest.split(separates).map(str::trim).collect() })
}
