//! The tokens of an XPath that is known to compile.

/// Each has the white space that follows it, so that together they are the text again.
pub(super) fn split(text: &str) -> Vec<&str> {
    let (mut rest, mut tokens) = (text.trim_ascii_start(), Vec::new());
    while !rest.is_empty() {
        let next = rest[length(rest)..].trim_ascii_start();
        tokens.push(&rest[..rest.len() - next.len()]);
        rest = next;
    }
    tokens
}

/// Of the token with which `text` begins.
fn length(text: &str) -> usize {
    match text.as_bytes() {
        [quote @ (b'"' | b'\''), rest @ ..] => memchr::memchr(*quote, rest).map_or(text.len(), |inner| inner + 2),
        _ if is_number(text) => text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()),
        [b'/', b'/', ..] | [b'.', b'.', ..] | [b':', b':', ..] | [b'!' | b'<' | b'>', b'=', ..] => 2,
        _ if is_name(text) => {
            let first = name_length(text);
            let local = text[first..].strip_prefix(':').filter(|rest| is_name(rest));
            first + local.map_or(0, |local| 1 + name_length(local))
        }
        _ => 1,
    }
}

fn name_length(text: &str) -> usize {
    let ends_name = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '.');
    if text.starts_with('*') { 1 } else { text.find(ends_name).unwrap_or(text.len()) }
}

/// Whether it begins with a name or `*`.
pub(super) fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '*') || !c.is_ascii())
}

pub(super) fn is_number(token: &str) -> bool {
    matches!(token.as_bytes(), [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..])
}

/// What is between its quotes, if it is a string.
pub(super) fn string(token: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| token.strip_prefix(quote)?.strip_suffix(quote))
}

/// Reads tokens one by one.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a> {
    tokens: &'a [&'a str],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(tokens: &'a [&'a str]) -> Self {
        Self { tokens, at: 0 }
    }

    /// The token so many places ahead, without its white space. There are empty ones beyond either end.
    pub(super) fn peek(&self, ahead: isize) -> &'a str {
        let token = self.at.checked_add_signed(ahead).and_then(|at| self.tokens.get(at));
        token.map_or("", |token| token.trim_ascii_end())
    }

    /// Passes the next token, and returns it with its white space.
    pub(super) fn take(&mut self) -> &'a str {
        self.at += 1;
        self.tokens.get(self.at - 1).copied().unwrap_or_default()
    }

    /// Passes these if they all come next.
    pub(super) fn eat(&mut self, tokens: &[&str]) -> bool {
        let is_there = tokens.iter().zip(0..).all(|(&token, ahead)| self.peek(ahead) == token);
        self.at += if is_there { tokens.len() } else { 0 };
        is_there
    }

    /// The text that has been passed since `earlier`.
    pub(super) fn since(&self, earlier: Self) -> String {
        self.tokens.get(earlier.at..self.at).unwrap_or_default().concat()
    }

    /// Passes `function() = 'text'`, and returns the text.
    pub(super) fn eat_comparison(&mut self, function: &str) -> Option<&'a str> {
        let mut ahead = *self;
        let is_call = ahead.eat(&[function, "(", ")", "="]) || ahead.eat(&[function, "(", ".", ")", "="]);
        let text = string(ahead.take().trim_ascii_end()).filter(|_| is_call)?;
        *self = ahead;
        Some(text)
    }

    /// Whether the predicate in which it stands is false once what it has passed is: the rest is only more `and`s.
    pub(super) fn only_narrows(mut self) -> bool {
        let (is_joined, mut depth) = (matches!(self.peek(0), "]" | "and"), 0_usize);
        loop {
            match self.take().trim_ascii_end() {
                "]" | ")" if depth == 0 => return is_joined,
                "or" if depth == 0 => return false,
                "" => return false,
                "[" | "(" => depth += 1,
                "]" | ")" => depth -= 1,
                _ => {}
            }
        }
    }
}
