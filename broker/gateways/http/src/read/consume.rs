//! A durable or a group as server-sent events. Its messages are acknowledged as the connection takes them.

use axum::body::Body;
use http::Method;
use http::header::{ORIGIN, USER_AGENT};
use tidings_core::Shaping;
use tidings_gateway::{Received, Receiver, Tag};
use tidings_wire::{Code, Consumer, Refusal, Selection, Verdict};

use super::item::{absence_of, put_event};
use super::subscribe::{Pace, Waited, put_ending, put_greeting};
use super::{Gone, Spout};
use crate::call::Call;
use crate::failure::Outcome;

/// This is the only `GET` that changes anything, so it must not be one that was sent in the belief that none does.
pub(super) fn check_intent(Call { headers, session, .. }: &Call, method: &Method) -> Result<(), Refusal> {
    if method == Method::HEAD {
        return Err(Refusal::bad_request(
            "HEAD would take messages and show none; use GET, or look at /v1/durables/NAME",
        ));
    }
    // The listener's guard knows a foreign page by these headers. A browser sends neither for an image at a plain URL
    // that it does not know for loopback, such as http://0.0.0.0. Every browser says Gecko, and no page can hide that.
    let is_vetted =
        session.identity().is_some() || headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site");
    let is_browser = headers.get(USER_AGENT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("Gecko"));
    if is_browser && !is_vetted {
        let cause = "this would take messages, and the browser has not said which page asks; use https:// or \
                     localhost, or POST to /v1/pull";
        return Err(Refusal::new(Code::Denied, cause));
    }
    Ok(())
}

pub(super) async fn open(call: Call, mut selection: Selection, shaping: Option<Shaping>, pace: Pace) -> Outcome<Body> {
    if let Some(consumer) = selection.consumer.as_mut().filter(|_| pace.remaining < Consumer::GROUP_IN_FLIGHT.into()) {
        consumer.in_flight = pace.remaining.max(1) as u32;
    }
    let receiver = Receiver::open(call.session, call.events, selection, shaping).await?;
    Ok(Spout::run(call.guest, |spout| Stream { receiver, pace, spout, unwritten: Vec::new() }.run()))
}

struct Stream {
    receiver: Receiver,
    pace: Pace,
    spout: Spout,
    unwritten: Vec<Tag>,
}

impl Stream {
    async fn run(mut self) -> Result<(), Gone> {
        let served = self.serve().await;
        // Before the answer ends, so that a client which comes straight back finds the durable free and moved on.
        if let Err(refusal) = self.receiver.close().await {
            tracing::debug!(%refusal, "the last messages of an event stream may come again");
        }
        served?;
        self.spout.finish().await
    }

    async fn serve(&mut self) -> Result<(), Gone> {
        put_greeting(&mut self.spout);
        self.spout.put("\n");
        while !self.pace.is_over() {
            let waiting = self.receiver.try_next().transpose();
            if waiting.is_none() || self.spout.is_full() {
                self.write().await?;
            }
            let received = match waiting {
                Some(received) => received,
                None => match self.pace.wait(&mut self.spout, self.receiver.next()).await? {
                    Waited::For(received) => received,
                    Waited::Long => {
                        self.spout.put(": keep-alive\n\n");
                        continue;
                    }
                    Waited::Enough => break,
                },
            };
            match received {
                Ok(received) => self.put(received).await?,
                Err(refusal) => {
                    put_ending(refusal, &mut self.spout);
                    break;
                }
            }
        }
        self.write().await
    }

    async fn put(&mut self, received: Received) -> Result<(), Gone> {
        match received {
            Received::Message(message) => {
                let tag = message.tag;
                self.spout.put("data: ");
                self.spout.message(&message.into(), None).await?;
                self.spout.put("\n\n");
                self.pace.count_message();
                self.unwritten.push(tag);
            }
            Received::Loss(tag, loss) => {
                put_event(&absence_of(loss), &mut self.spout.out);
                self.spout.put("\n");
                self.unwritten.push(tag);
            }
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<(), Gone> {
        self.spout.drain().await?;
        self.unwritten.drain(..).for_each(|tag| self.receiver.judge(tag, Verdict::Done));
        Ok(())
    }
}
