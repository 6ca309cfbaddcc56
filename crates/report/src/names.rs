//! Names that differ only in numbers, such as `step 3` and `step 4`. A run may have millions of them.

use serde::{Serialize, Serializer};

/// From this length on, a word of hexadecimal digits is an id.
const LEAST_ID_BYTES: usize = 8;
/// JavaScript's numbers hold this many exactly.
const MOST_DIGITS: usize = 15;

/// Many texts in one allocation. They are numbered from 1.
#[derive(Debug, Default)]
pub struct Arena {
    text: String,
    ends: Vec<usize>,
}

impl Arena {
    pub fn add(&mut self, name: &str) -> u32 {
        self.text.push_str(name);
        self.ends.push(self.text.len());
        self.ends.len() as u32
    }

    pub fn get(&self, number: u32) -> Option<&str> {
        let index = (number as usize).checked_sub(1)?;
        Some(&self.text[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]])
    }
}

/// A name's numbers and ids, marked `true`, and the text around them.
fn parts(mut name: &str) -> impl Iterator<Item = (&str, bool)> {
    let length = |text: &str, test: fn(&u8) -> bool| text.bytes().take_while(test).count();
    // Hyphens are taken in, so that a UUID is one id.
    let id_bytes = move |text: &str| {
        let bytes = length(text, |byte| byte.is_ascii_hexdigit() || *byte == b'-');
        let is_word = !text.starts_with('-') && !text[bytes..].starts_with(|c: char| c.is_ascii_alphanumeric());
        (bytes >= LEAST_ID_BYTES && is_word && text[..bytes].contains(|c: char| c.is_ascii_digit())).then_some(bytes)
    };
    let mut begins_word = true;
    std::iter::from_fn(move || {
        let first = name.chars().next()?;
        let (bytes, is_number) = match id_bytes(name).filter(|_| begins_word) {
            Some(bytes) => (bytes, true),
            None if first.is_ascii_digit() => (length(name, u8::is_ascii_digit), true),
            None => (length(name, u8::is_ascii_alphabetic).max(first.len_utf8()), false),
        };
        let part;
        (part, name) = name.split_at(bytes);
        begins_word = !first.is_ascii_alphanumeric();
        Some((part, is_number))
    })
}

/// Ever wider patterns that a name fits: with a `*` for each number, for all but its first word, and for all.
pub fn patterns(name: &str) -> [String; 3] {
    let numbered: String = parts(name).map(|(part, is_number)| if is_number { "*" } else { part }).collect();
    let first_word = numbered.split_once([' ', '/', ':']).map_or("", |(word, _)| &numbered[..=word.len()]);
    let first_word = format!("{first_word}*");
    [numbered, first_word, "*".into()]
}

/// What names of one pattern have in common.
pub struct Common<'a>(Vec<Option<&'a str>>);

impl<'a> Common<'a> {
    pub fn new(name: &'a str) -> Self {
        Common(parts(name).map(|(part, _)| Some(part)).collect())
    }

    pub fn add(&mut self, name: &str) {
        for (known, (part, _)) in self.0.iter_mut().zip(parts(name)) {
            known.take_if(|known| *known != part);
        }
    }

    /// Whether they differ in one number that stands by itself, as in `step 3` and unlike `conv1`.
    pub fn is_counted(&self) -> bool {
        let touches =
            |at: usize| self.0.get(at).copied().flatten().is_some_and(|it| it.starts_with(char::is_alphabetic));
        let mut places = (0..self.0.len()).filter(|&at| self.0[at].is_none());
        places.next().is_some_and(|at| !touches(at.wrapping_sub(1)) && !touches(at + 1)) && places.next().is_none()
    }

    pub fn pattern(&self) -> String {
        self.0.iter().map(|part| part.unwrap_or("*")).collect()
    }
}

/// A list of names, in which those that count up evenly take no room.
#[derive(Default, Serialize)]
pub struct Runs<'a>(Vec<Run<'a>>);

enum Run<'a> {
    One(&'a str),
    /// The number has at least `width` digits.
    Counting {
        before: &'a str,
        after: &'a str,
        width: usize,
        first: i64,
        step: i64,
        count: i64,
    },
}

impl<'a> Runs<'a> {
    pub fn push(&mut self, name: &'a str) {
        if self.0.last_mut().and_then(|run| run.extend(name)).is_none() {
            self.0.push(Run::One(name));
        }
    }
}

impl<'a> Run<'a> {
    fn extend(&mut self, name: &str) -> Option<()> {
        match self {
            Run::Counting { before, after, width, first, step, count } => {
                let number = number_in(name.strip_prefix(*before)?.strip_suffix(*after)?, *width)?;
                (number == *first + *step * *count).then(|| *count += 1)
            }
            Run::One(last) => {
                let last: &'a str = last;
                let same = last.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
                let before = last.get(..same)?.trim_end_matches(|c: char| c.is_ascii_digit());
                let after = last[before.len()..].trim_start_matches(|c: char| c.is_ascii_digit());
                let digits = &last[before.len()..last.len() - after.len()];
                let width = if digits.starts_with('0') { digits.len() } else { 0 };
                let first = number_in(digits, width)?;
                let second = number_in(name.strip_prefix(before)?.strip_suffix(after)?, width)?;
                *self = Run::Counting { before, after, width, first, step: second - first, count: 2 };
                Some(())
            }
        }
    }
}

/// Only if writing it with that width gives these digits again.
fn number_in(digits: &str, width: usize) -> Option<i64> {
    let is_padded_right = digits.len() == width.max(1) || digits.len() > width && !digits.starts_with('0');
    let is_plain = digits.len() <= MOST_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
    (is_padded_right && is_plain).then(|| digits.parse().ok())?
}

impl Serialize for Run<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Run::One(name) => name.serialize(serializer),
            Run::Counting { before, after, width, first, step, count } => {
                (before, after, width, first, step, count).serialize(serializer)
            }
        }
    }
}

#[test]
fn numbers_and_ids_become_stars() {
    assert_eq!(patterns("epoch 1, step 20"), ["epoch *, step *", "epoch *", "*"]);
    assert_eq!(patterns("请求 3fa85f64-dead-4562-b3fc-2c963f66afa6 fc1")[0], "请求 * fc*");
    assert_eq!(patterns("step-12345678")[0], "step-*");
    assert_eq!(patterns("deadbeef"), ["deadbeef", "*", "*"]);
}

#[test]
fn runs_count_up_evenly() {
    let mut runs = Runs::default();
    ["a 8!", "a 10!", "a 12!", "a 13!", "b 099", "b 100", "b 101", "b 0102", "é", "è"]
        .into_iter()
        .for_each(|name| runs.push(name));
    let expected = r#"[["a ","!",0,8,2,3],"a 13!",["b ","",3,99,1,3],"b 0102","é","è"]"#;
    assert_eq!(serde_json::to_string(&runs).unwrap(), expected);
}
