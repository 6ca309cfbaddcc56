//! No text may make the TTIR reader panic, hang or run out of stack. `make fuzz` runs this.

#![no_main]

use std::ops::Range;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};

fuzz_target!(|text: &str| drop(oarlock_ttir::read(text)));

// Changes to bytes seldom get past the parser, so most mutations copy one word or line of the input over another.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match rearranged(&data[..size], seed).filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(&text);
            text.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

/// The longest stretches whose neighbouring bytes all belong together.
fn runs(text: &[u8], together: impl Fn(u8, u8) -> bool) -> Vec<Range<usize>> {
    let place = |end: &mut usize, run: &[u8]| {
        *end += run.len();
        Some(*end - run.len()..*end)
    };
    text.chunk_by(|&a, &b| together(a, b)).scan(0, place).collect()
}

fn rearranged(text: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut state = u64::from(seed);
    let mut below = |count: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) as usize).checked_rem(count)
    };
    let in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"%^\"@!._-".contains(&byte);
    let kind = below(8)?;
    let mut pieces = match kind {
        0 => return None,
        1 => runs(text, |a, _| a != b'\n'),
        2 | 3 => runs(text, |a, b| a.is_ascii_digit() && b.is_ascii_digit()),
        _ => runs(text, |a, b| in_word(a) && in_word(b)),
    };
    pieces.retain(|piece| {
        kind == 1 || if kind < 4 { text[piece.start].is_ascii_digit() } else { in_word(text[piece.start]) }
    });
    let old = pieces[below(pieces.len())?].clone();
    // A value stays a value, an op an op, and a type most often a type.
    let class = |byte: u8| {
        if b"ifb".contains(&byte) {
            b'i'
        } else if byte.is_ascii_digit() {
            b'0'
        } else {
            byte
        }
    };
    pieces.retain(|piece| class(text[piece.start]) == class(text[old.start]));
    let power = (1u128 << below(66)?).to_string();
    let new = if kind == 2 { power.as_bytes() } else { &text[pieces[below(pieces.len())?].clone()] };
    Some([&text[..old.start], new, &text[old.end..]].concat())
}
