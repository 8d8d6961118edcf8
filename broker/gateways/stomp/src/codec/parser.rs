//! Finds one side's frames in its bytes, however they are split.

use std::ops::Range;

use hashbrown::HashSet;
use memchr::{memchr, memchr2};
use tidings_gateway::excerpt;
use tidings_wire::units::show_size;
use tidings_wire::{Code, Limits, Refusal};

use super::frame::Field;
use super::{Answer, Command, Fault, Frame, Version, Vocabulary};

/// Room for the command and the protocol's own headers, and for the stray body that 1.0 tells a broker to ignore.
const ALLOWANCE: usize = 1024;

/// Up to this many headers are compared with each other; more go through a hash table.
const FEW_HEADERS: usize = 16;

/// Reads one connection's frames. It looks at no byte again when more arrive, and copies only headers with escapes.
#[derive(Debug)]
pub struct Parser<'l, C = Command> {
    limits: &'l Limits,
    version: Option<Version>,
    partial: Option<Progress<C>>,
    fields: Vec<Field>,
    unescaped: String,
}

/// How far a frame has been read. Offsets count from its first byte.
#[derive(Clone, Copy, Debug)]
struct Progress<C> {
    command: C,
    /// Whether a carriage return before a line feed belongs to the line's end.
    has_crlf: bool,
    stage: Stage,
    /// Where the line or the body in hand begins.
    start: usize,
    /// How far its end has been looked for.
    scanned: usize,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Headers,
    BodyToNul,
    BodyOf(usize),
}

impl<'l> Parser<'l> {
    /// A parser for the version that the handshake settled. Without one, it takes only CONNECT.
    pub fn new(limits: &'l Limits, version: Option<Version>) -> Self {
        Self::of(limits, version)
    }
}

impl<'l> Parser<'l, Answer> {
    /// The same for a client, which reads a broker's frames.
    pub fn for_client(limits: &'l Limits, version: Option<Version>) -> Self {
        Self::of(limits, version)
    }
}

impl<'l, C: Vocabulary> Parser<'l, C> {
    fn of(limits: &'l Limits, version: Option<Version>) -> Self {
        Self { limits, version, partial: None, fields: Vec::new(), unescaped: String::new() }
    }

    /// Takes the next frame, and the heart-beats before it, off the front of `input`.
    ///
    /// After `None`, call again with what is left of `input` and more behind it. After a fault, do not call again.
    #[inline]
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<Frame<'a, C>>, Fault> {
        let mut progress = match self.partial.take() {
            Some(progress) => progress,
            None => match self.begin(input)? {
                Some(progress) => progress,
                None => return Ok(None),
            },
        };
        let bytes = *input;
        if matches!(progress.stage, Stage::Headers) && !self.read_headers(&mut progress, bytes)? {
            self.partial = Some(progress);
            return Ok(None);
        }
        match self.find_end(&mut progress, bytes) {
            Ok(Some(end)) => {
                *input = &bytes[end + 1..];
                Ok(Some(self.finish(progress, &bytes[..end])?))
            }
            Ok(None) => {
                self.partial = Some(progress);
                Ok(None)
            }
            Err(refusal) => Err(self.finish(progress, &bytes[..progress.start])?.fault(refusal)),
        }
    }

    #[inline]
    fn begin(&mut self, input: &mut &[u8]) -> Result<Option<Progress<C>>, Refusal> {
        while let [b'\n' | b'\r', rest @ ..] = *input {
            *input = rest;
        }
        let line = C::NAMES.iter().find_map(|&(name, command)| match input.strip_prefix(name)? {
            [b'\n', ..] => Some((command, name.len() + 1, false)),
            [b'\r', b'\n', ..] => Some((command, name.len() + 2, true)),
            _ => None,
        });
        let Some((command, start, has_crlf)) = line else { return check_command_so_far::<C>(input).map(|()| None) };
        if self.version.is_none() && !command.may_open() {
            return Err(broken("the first frame must be CONNECT or STOMP"));
        }
        self.fields.clear();
        let has_crlf = has_crlf || self.version.is_none_or(|version| version == Version::V1_2);
        Ok(Some(Progress { command, has_crlf, stage: Stage::Headers, start, scanned: start }))
    }

    /// Whether the headers are complete.
    #[inline]
    fn read_headers(&mut self, progress: &mut Progress<C>, bytes: &[u8]) -> Result<bool, Fault> {
        let longest = self.longest_head(progress.command);
        let window = &bytes[..bytes.len().min(longest)];
        loop {
            let Some(found) = memchr2(b'\n', 0, &window[progress.scanned..]) else {
                progress.scanned = window.len();
                return if window.len() < longest {
                    Ok(false)
                } else {
                    Err(self.head_too_long(progress.command).into())
                };
            };
            let (start, end) = (progress.start, progress.scanned + found);
            let line = match &window[start..end] {
                [line @ .., b'\r'] if progress.has_crlf => line,
                line => line,
            };
            // A frame without a body may lack the blank line, as the specification's own examples do.
            let next = if window[end] == b'\n' { end + 1 } else { end };
            (progress.start, progress.scanned) = (next, next);
            if line.is_empty() {
                break;
            }
            if window[end] == 0 {
                return Err(broken("a header holds a NUL; end the headers with a blank line").into());
            }
            let Some(colon) = line.iter().position(|&byte| byte == b':').filter(|&colon| colon > 0) else {
                // One of CONNECT's may hold the passcode, and refusals are logged.
                let line = self.version.map_or("a line".to_owned(), |_| excerpt(&String::from_utf8_lossy(line)));
                return Err(broken(format_args!("{line} is not a header; write NAME:VALUE")).into());
            };
            let mut field = Field { name: start..start + colon, value: start + colon + 1..start + line.len() };
            // Clients of 1.0 pad values, as its specification does.
            if self.version.is_none_or(|version| version == Version::V1_0) {
                field.value = trimmed(window, field.value);
            }
            self.fields.push(field);
        }

        progress.stage = match self.fields.iter().find(|field| &window[field.name.clone()] == b"content-length") {
            None => Stage::BodyToNul,
            Some(field) => match decimal(&window[field.value.clone()]) {
                Some(length) => Stage::BodyOf(length),
                None => {
                    let frame = self.finish(*progress, &window[..progress.start])?;
                    return Err(frame.fault(broken("content-length must be the body's bytes as a decimal number")));
                }
            },
        };
        Ok(true)
    }

    /// The offset of the NUL that ends the frame, once it has arrived.
    #[inline]
    fn find_end(&self, progress: &mut Progress<C>, bytes: &[u8]) -> Result<Option<usize>, Refusal> {
        let longest = if progress.command.has_body() { self.limits.message_size } else { ALLOWANCE };
        if let Stage::BodyOf(length) = progress.stage {
            if length > longest {
                return Err(self.body_too_long(progress));
            }
            let end = progress.start.saturating_add(length);
            return match bytes.get(end) {
                None => Ok(None),
                Some(0) => Ok(Some(end)),
                Some(_) => {
                    Err(broken("no NUL follows the body where content-length says; count bytes, not characters"))
                }
            };
        }
        let last = progress.start.saturating_add(longest);
        let window = &bytes[..bytes.len().min(last.saturating_add(1))];
        match memchr(0, &window[progress.scanned..]) {
            Some(found) => Ok(Some(progress.scanned + found)),
            None if window.len() > last => Err(self.body_too_long(progress)),
            None => {
                progress.scanned = window.len();
                Ok(None)
            }
        }
    }

    #[inline]
    fn finish<'a>(&'a mut self, progress: Progress<C>, bytes: &'a [u8]) -> Result<Frame<'a, C>, Refusal> {
        let (head, body) = bytes.split_at(progress.start);
        let mut text =
            str::from_utf8(head).map_err(|_| broken("a header is not UTF-8; put binary data in the body"))?;
        if let Some(version) = self.version.filter(|&version| version > Version::V1_0)
            && memchr(b'\\', head).is_some()
        {
            self.unescaped.clear();
            for range in self.fields.iter_mut().flat_map(|field| [&mut field.name, &mut field.value]) {
                let start = self.unescaped.len();
                version.unescape(&text[range.clone()], &mut self.unescaped)?;
                *range = start..self.unescaped.len();
            }
            text = &self.unescaped;
        }
        drop_repeats(&mut self.fields, text.as_bytes());
        Ok(Frame { command: progress.command, text, fields: &self.fields, body })
    }

    /// Escapes can double a text. The core applies the exact limits to what is left without them.
    #[inline]
    fn longest_head(&self, command: C) -> usize {
        let selector = if command.has_selector() { self.limits.filter_size } else { 0 };
        let plain = self.limits.headers_size.saturating_add(self.limits.path_size).saturating_add(selector);
        plain.saturating_mul(2).saturating_add(ALLOWANCE)
    }

    #[cold]
    fn head_too_long(&self, command: C) -> Refusal {
        let (part, limit, setting) = match command.has_selector() {
            true => ("a SUBSCRIBE frame", self.limits.filter_size, "limits.filter_size"),
            false => ("a frame's header section", self.limits.headers_size, "limits.headers_size"),
        };
        Refusal::limit(part, show_size(limit as u64), setting)
    }

    #[cold]
    fn body_too_long(&self, progress: &Progress<C>) -> Refusal {
        let body = match (progress.command.has_body(), progress.stage) {
            (true, Stage::BodyOf(length)) => format!("a body of {length} bytes"),
            (true, _) => "a body".to_owned(),
            _ => return broken("only a SEND may have a body; end other frames with a NUL after the blank line"),
        };
        Refusal::limit(body, show_size(self.limits.message_size as u64), "limits.message_size")
    }
}

/// Refuses a line at the first byte that keeps it from becoming a command.
fn check_command_so_far<C: Vocabulary>(input: &[u8]) -> Result<(), Refusal> {
    let agreeing =
        |name: &[u8]| name.iter().chain(b"\r").zip(input).take_while(|(ours, theirs)| ours == theirs).count();
    let viable = C::NAMES.iter().map(|(name, _)| agreeing(name)).max().unwrap_or(0);
    let Some(start) = input.get(..=viable) else { return Ok(()) };
    let start = excerpt(&String::from_utf8_lossy(start));
    Err(broken(format_args!("no STOMP command begins with {start}; check the client's protocol and port")))
}

#[inline]
fn drop_repeats(fields: &mut Vec<Field>, text: &[u8]) {
    let name = |field: &Field| &text[field.name.clone()];
    let is_repeat = |at: usize| fields[..at].iter().any(|earlier| name(earlier) == name(&fields[at]));
    if fields.len() > FEW_HEADERS || (1..fields.len()).any(is_repeat) {
        let mut seen = HashSet::with_capacity(fields.len());
        fields.retain(|field| seen.insert(name(field)));
    }
}

fn trimmed(bytes: &[u8], range: Range<usize>) -> Range<usize> {
    let text = bytes[range.clone()].trim_ascii_start();
    let start = range.end - text.len();
    start..start + text.trim_ascii_end().len()
}

/// A number too large to hold is still a number, and over every limit.
#[inline]
fn decimal(digits: &[u8]) -> Option<usize> {
    let digits = Some(digits.trim_ascii()).filter(|digits| !digits.is_empty())?;
    digits.iter().try_fold(0_usize, |number, byte| {
        byte.is_ascii_digit().then(|| number.saturating_mul(10).saturating_add(usize::from(byte - b'0')))
    })
}

#[cold]
fn broken(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::Protocol, cause)
}
