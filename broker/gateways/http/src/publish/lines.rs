//! A message for each line of a body.

use std::ops::Range;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::StatusCode;
use http::header::CONTENT_ENCODING;
use serde::Serialize;
use tidings_core::{Events, Session};
use tidings_gateway::web::off_thread_if_large;
use tidings_wire::{Code, Refusal};
use utoipa::ToSchema;

use super::{Envelope, Published, next_ruling};
use crate::call::Call;
use crate::failure::{Outcome, status_of};
use crate::query::unusable;
use crate::reply;

const MOST_LINES: usize = 100_000;
/// How many refusals an answer explains.
const MOST_REASONS: usize = 100;
/// Bytes of records that are sent on together.
const BATCH_BYTES: usize = 256 << 10;

/// What became of each line. If any was refused, the status and `error` are the first one's, and the rest are stored.
#[derive(Serialize, ToSchema)]
pub(super) struct Receipts<'a> {
    path: &'a str,
    /// One for each line that is not blank; null for one that was refused.
    positions: Vec<Option<u64>>,
    /// The first hundred of those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    refused: Vec<RefusedLine>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Refusal>,
}

#[derive(Serialize, ToSchema)]
struct RefusedLine {
    /// From 1, blank lines included.
    line: usize,
    error: Refusal,
}

struct Lines {
    text: Bytes,
    /// Those that are not blank, each with its number and without its line end.
    spans: Vec<(usize, Range<usize>)>,
}

/// What is known of a request's publishes, by their numbers.
#[derive(Default)]
struct Tally {
    stored: Vec<(u64, u64)>,
    /// The earliest.
    refused: Vec<(u64, Refusal)>,
}

pub(super) async fn publish(mut call: Call, envelope: &Envelope, body: Bytes) -> Outcome<Response> {
    if envelope.headers.headers().get(CONTENT_ENCODING.as_str()).is_some() {
        return Err(unusable("lines", "a compressed body is stored as it is, and has none; send it plain").into());
    }
    let lines = off_thread_if_large(body, Lines::cut).await?;
    // Together, since a session takes no more while too many of its outcomes are unread.
    let (first, tally) =
        tokio::join!(lines.send(envelope, &mut call.session), Tally::of(&mut call.events, lines.spans.len()));
    let (tally, nth) = (tally?, |number: u64| (number - first) as usize);
    call.finish();

    let mut positions = vec![None; lines.spans.len()];
    tally.stored.into_iter().for_each(|(number, position)| positions[nth(number)] = Some(position));
    let refused =
        tally.refused.into_iter().map(|(number, error)| RefusedLine { line: lines.spans[nth(number)].0, error });
    let refused: Vec<_> = refused.collect();
    let status = refused.first().map_or(StatusCode::OK, |first| status_of(&first.error));
    let error = refused.first().map(|it| Refusal::new(it.error.code, format_args!("line {}: {}", it.line, it.error)));
    let receipts = Receipts { path: &envelope.path, positions, refused, error };
    Ok((status, reply::json(&Published::Lines(receipts))).into_response())
}

impl Lines {
    /// A byte order mark is dropped, and UTF-16 becomes UTF-8.
    fn cut(body: Bytes) -> Result<Self, Refusal> {
        let text = match Encoding::for_bom(&body) {
            Some((encoding, mark)) if encoding == UTF_8 => body.slice(mark..),
            Some((encoding, _)) => encoding.decode(&body).0.into_owned().into(),
            None => body.clone(),
        };
        let (mut spans, mut start) = (Vec::new(), 0);
        for (line, number) in text.split(|&byte| byte == b'\n').zip(1..) {
            if !line.trim_ascii().is_empty() {
                spans.push((number, start..start + line.strip_suffix(b"\r").unwrap_or(line).len()));
            }
            if spans.len() > MOST_LINES {
                let cause = format_args!("a request may have {MOST_LINES} lines; send them in several");
                return Err(Refusal::new(Code::Limit, cause));
            }
            start += line.len() + 1;
        }
        Ok(Self { text, spans })
    }

    /// Returns the session's number for the first.
    async fn send(&self, envelope: &Envelope, session: &mut Session) -> u64 {
        let (mut first, mut unsent) = (None, 0);
        for (line, span) in &self.spans {
            let id = envelope.id.as_ref().map(|id| format!("{id}:{line}"));
            let mut draft = envelope.draft(&self.text[span.clone()]);
            draft.id = id.as_deref();
            unsent += draft.check(session.limits()).unwrap_or(BATCH_BYTES);
            first.get_or_insert(session.publish(draft));
            if unsent >= BATCH_BYTES {
                session.flush().await;
                tokio::task::yield_now().await;
                unsent = 0;
            }
        }
        session.flush().await;
        first.unwrap_or_default()
    }
}

impl Tally {
    async fn of(events: &mut Events, mut unanswered: usize) -> Result<Self, Refusal> {
        let mut tally = Self::default();
        while unanswered > 0 {
            let ruling = next_ruling(events).await?;
            let numbers = ruling.first..ruling.first + u64::from(ruling.count);
            unanswered = unanswered.saturating_sub(ruling.count as usize);
            match ruling.outcome {
                Ok((position, _)) => tally.stored.extend(numbers.zip(position..)),
                Err(refusal) => {
                    tally.refused.extend(numbers.take(MOST_REASONS).map(|number| (number, refusal.clone())));
                    tally.refused.sort_by_key(|(number, _)| *number);
                    tally.refused.truncate(MOST_REASONS);
                }
            }
        }
        Ok(tally)
    }
}

pub(crate) fn reread_lines(body: &[u8]) {
    for lines in Lines::cut(Bytes::copy_from_slice(body)).iter() {
        assert!(lines.spans.iter().all(|(_, span)| !span.is_empty() && !lines.text[span.clone()].contains(&b'\n')));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cut(body: Vec<u8>) -> Vec<(usize, Bytes)> {
        let lines = Lines::cut(body.into()).unwrap();
        lines.spans.into_iter().map(|(number, span)| (number, lines.text.slice(span))).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_file_has_the_same_lines_however_it_was_saved(lines in prop::collection::vec("|[a-zé<][a-z é>]{0,9}", 0..9)) {
            let numbered = (1..).zip(&lines).filter(|(_, line)| !line.is_empty());
            let wanted: Vec<_> = numbered.map(|(number, line)| (number, Bytes::from(line.clone()))).collect();
            let marked = format!("\u{FEFF}{}\r\n", lines.join("\r\n"));
            let wide = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for body in [lines.join("\n").into_bytes(), marked.into_bytes(), wide] {
                prop_assert_eq!(&cut(body), &wanted);
            }
        }
    }
}
