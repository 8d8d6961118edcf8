//! Fetches a large message's body to a file, and prints it from there without ever holding it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use tidings_client::{Error, Item, Large, Message};
use tidings_wire::json::Body;
use tidings_wire::units::show_size;

use crate::console::{Progress, printable};

const STRETCH: usize = 64 << 10;

/// The body, whole and verified: at `place`, or else in a temporary file.
pub(super) async fn fetch(large: &Large, place: Option<&Path>) -> anyhow::Result<File> {
    let (mut bar, mut is_first) = (Progress::of_bytes("received"), true);
    let progress = |done| {
        if std::mem::take(&mut is_first) && done > 0 {
            let (path, position) = (printable(large.envelope().path()), large.envelope().position());
            bar.say(format_args!("note: {path} {position}: resuming after {}", show_size(done)));
        }
        bar.set(done, Some(large.size()));
    };
    let Some(place) = place else { return Ok(large.to_temporary_file(progress).await?) };
    large.save(place, progress).await?;
    Ok(File::open(place)?)
}

/// What a subscriber is told in place of a body that nobody will ever fetch. Its message gets the verdict that goes with that.
pub(super) enum Loss {
    Gap(Item),
    Corrupt(String),
}

impl Loss {
    /// Any other error comes back.
    pub(super) fn of(error: anyhow::Error) -> anyhow::Result<Self> {
        match error.downcast_ref() {
            Some(Error::Gone(gap)) => Ok(Self::Gap(Item::Gap(gap.clone()))),
            Some(Error::Corrupt(reason)) => Ok(Self::Corrupt(reason.clone())),
            _ => Err(error),
        }
    }

    /// As for any gap, and for any message that cannot be verified.
    pub(super) fn judge(&self, message: &Message) {
        match self {
            Self::Gap(_) => message.ack(),
            Self::Corrupt(reason) => message.reject(reason),
        }
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&printable(&match self {
            Self::Gap(gap) => gap.to_string(),
            Self::Corrupt(reason) => reason.clone(),
        }))
    }
}

/// The same line as for a message that is held whole.
pub(super) fn write_json_line(
    out: &mut impl Write,
    envelope: &Message,
    body: &mut (impl Read + Seek),
) -> io::Result<()> {
    let mut line = envelope.json();
    line.body = Body::default();
    let fields = serde_json::to_string(&line)?;
    out.write_all(fields.strip_suffix('}').unwrap_or(&fields).as_bytes())?;
    out.write_all(b",")?;
    write_json_body(out, body)?;
    out.write_all(b"}\n")
}

fn write_json_body(out: &mut impl Write, body: &mut (impl Read + Seek)) -> io::Result<()> {
    let is_text = each_text(body, |_| Ok(()))?;
    body.rewind()?;
    if is_text {
        out.write_all(b"\"body\":\"")?;
        each_text(body, |text| {
            let quoted = serde_json::to_vec(text)?;
            out.write_all(&quoted[1..quoted.len() - 1])
        })?;
    } else {
        out.write_all(b"\"body_base64\":\"")?;
        let mut encoder = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
        io::copy(body, &mut encoder)?;
        encoder.finish()?;
    }
    out.write_all(b"\"")
}

/// Visits the input in stretches of whole characters, and says whether all of it is UTF-8.
fn each_text(input: &mut impl Read, mut visit: impl FnMut(&str) -> io::Result<()>) -> io::Result<bool> {
    let mut unvisited = Vec::new();
    while input.by_ref().take(STRETCH as u64).read_to_end(&mut unvisited)? > 0 {
        let text = unvisited.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        // Only a character that the stretch has cut may be left over.
        if unvisited.len() - text.len() >= char::MAX.len_utf8() {
            return Ok(false);
        }
        visit(text)?;
        unvisited.drain(..text.len());
    }
    Ok(unvisited.is_empty())
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use serde_json::{Value, json};

    use super::*;

    fn printed(body: &[u8]) -> Value {
        let mut out = b"{".to_vec();
        write_json_body(&mut out, &mut io::Cursor::new(body)).unwrap();
        serde_json::from_slice(&[&out[..], b"}"].concat()).unwrap()
    }

    #[test]
    fn text_stays_text_wherever_a_stretch_cuts_a_character() {
        for padding in STRETCH - 4..=STRETCH {
            let text = format!("{}\u{1F514}\"\n", "x".repeat(padding));
            assert_eq!(printed(text.as_bytes()), json!({ "body": text }));

            for broken in [&text.as_bytes()[..padding + 3], &[text.as_bytes(), b"\xFFtail"].concat()] {
                assert_eq!(printed(broken), json!({ "body_base64": BASE64_STANDARD.encode(broken) }));
            }
        }
    }
}
