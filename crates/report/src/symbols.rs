//! The names of C++ kernels, which are often longer than a screen is wide.

/// How deep a short name follows template arguments.
const MOST_DEPTH: usize = 2;
const MOST_ARGUMENTS: usize = 3;

pub fn demangle(symbol: &str) -> String {
    let read = || cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok();
    symbol.starts_with("_Z").then(read).flatten().unwrap_or_else(|| symbol.to_owned())
}

/// Leaves out the result, parameters and namespaces, and all template arguments but the types that tell what it does.
pub fn shorten(name: &str) -> String {
    if let Some(mangled) = name.strip_prefix("_Z") {
        return last_identifier(mangled).unwrap_or(name).to_owned();
    }
    short_form(name, 0).unwrap_or_else(|| name.to_owned())
}

/// Of a symbol that could not be read whole: the last of the names that it starts with, each led by its length.
fn last_identifier(mangled: &str) -> Option<&str> {
    let (mut rest, mut last) = (mangled.trim_start_matches(['Z', 'N', 'K', 'L']), None);
    loop {
        let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let Some((name, after)) = digits.parse().ok().and_then(|bytes| after.split_at_checked(bytes)) else {
            return last;
        };
        (last, rest) = (Some(name), after);
    }
}

fn short_form(name: &str, depth: usize) -> Option<String> {
    // A lambda is known by the function that it is in.
    let is_named = |part: &&str| part.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let words = split_outside_brackets(name, &[' ', ':']);
    let last = words.into_iter().filter(is_named).rfind(|word| !word.starts_with("operator") && *word != "const")?;
    let (base, rest) = last.split_at(last.find(['<', '(', '*', '&']).unwrap_or(last.len()));
    let inside = rest.strip_prefix('<').filter(|_| depth < MOST_DEPTH).map(|rest| split_outside_brackets(rest, &[',']));
    let is_telling = |argument: &&str| !argument.starts_with("std::") && !matches!(*argument, "true" | "false");
    let types = inside.into_iter().flatten().map(str::trim).filter(is_named).filter(is_telling);
    let arguments: Vec<_> = types.filter_map(|it| short_form(it, depth + 1)).collect();
    Some(match arguments.len() {
        0 => base.to_owned(),
        1..=MOST_ARGUMENTS => format!("{base}<{}>", arguments.join(", ")),
        _ => format!("{base}<{}, …>", arguments[..MOST_ARGUMENTS].join(", ")),
    })
}

/// It stops at a bracket that closes none of the text's own.
fn split_outside_brackets<'a>(text: &'a str, separators: &[char]) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth, mut end) = (vec![], 0, 0usize, text.len());
    for (at, c) in text.char_indices() {
        match c {
            '<' | '(' | '{' | '[' => depth += 1,
            '>' | ')' | '}' | ']' if depth == 0 => {
                end = at;
                break;
            }
            '>' | ')' | '}' | ']' => depth -= 1,
            _ if depth == 0 && separators.contains(&c) => parts.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    parts.push(&text[start..end]);
    parts
}

#[test]
fn a_short_name_keeps_what_the_kernel_does() {
    let add = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
    assert!(demangle(add).starts_with("void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add"));
    assert_eq!(shorten(&demangle(add)), "vectorized_elementwise_kernel<CUDAFunctor_add<float>>");
    let lambda = "void at::k<128, at::(anonymous namespace)::silu(at::T&)::{lambda()#1}::operator()() const::\
                  {lambda(float)#1}, true>(int, float*)";
    assert_eq!(shorten(lambda), "k<silu>");
    assert_eq!(shorten(&add[..60]), "vectorized_elementwise_kernel");
    for plain in ["nvjet_hsh_128x64_64x8_2x1_v_bz_TNT", "", ")(", "_Z"] {
        assert_eq!(shorten(&demangle(plain)), plain);
    }
}
