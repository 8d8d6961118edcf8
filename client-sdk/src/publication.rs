//! A message on its way out.

use std::time::Duration;

use tidings_services::compression::Format;
use tidings_services::time::CorrectedClock;
use tidings_wire::{AttachmentBlock, Draft, HeaderBlock, Priority, Timestamp, Value};

use crate::publishing::Report;
use crate::{Client, Message};

/// Deflating more than this would hold up an async thread.
pub(crate) const QUICK_TO_DEFLATE: usize = 64 << 10;

/// A message to publish. It borrows its path and body, which are copied once, into the connection's buffer.
///
/// ```
/// # use tidings_client::Publication;
/// let alarm = Publication::xml("alarms/london/ne-7", "<Alarm/>").header("site", "london").header("level", 3);
/// ```
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is given to `Client::publish`"]
pub struct Publication<'a> {
    draft: Draft<'a>,
    headers: HeaderBlock,
    attachments: AttachmentBlock,
    time: Option<Timestamp>,
    ttl: Option<Duration>,
    /// In place of the client's.
    compression: Option<Option<Format>>,
    pub(crate) report: Report,
}

impl<'a> Publication<'a> {
    /// An XML document, which the broker refuses unless it is well-formed. It may be in any encoding that it declares,
    /// and compressed with gzip or zlib.
    pub fn xml(path: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self::raw(path, body).content_type("application/xml")
    }

    /// Any bytes. XPath filters still apply if they prove to be XML.
    pub fn raw(path: &'a str, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let (draft, (headers, attachments, time, ttl, compression)) =
            (Draft::new(path, body.as_ref()), Default::default());
        Self { draft, headers, attachments, time, ttl, compression, report: Report::Flush }
    }

    /// Adds a header: a string, an integer, a float or a boolean. Filters see the first of a repeated name.
    pub fn header<'v>(mut self, name: &str, value: impl Into<Value<'v>>) -> Self {
        self.headers.push(name, value);
        self
    }

    /// Declares the body's media type. An XML type obliges the broker to check the body.
    pub fn content_type(mut self, media_type: &'a str) -> Self {
        self.draft.content_type = Some(media_type);
        self
    }

    /// Gives the message an id of your own, in place of a generated one. A topic stores each id once.
    pub fn id(mut self, id: &'a str) -> Self {
        self.draft.id = Some(id);
        self
    }

    /// Says when the event happened. The default is [the time](Client::now) of publishing.
    pub fn time(mut self, time: impl Into<Timestamp>) -> Self {
        self.time = Some(time.into());
        self
    }

    /// Says how soon a group serves it. Above normal, it also overtakes this client's transfers to other topics.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.draft.priority = priority;
        self
    }

    /// It is not worth delivering once this long has passed since it was published.
    pub fn ttl(mut self, time: Duration) -> Self {
        self.ttl = Some(time);
        self
    }

    /// It is not worth delivering after this time.
    pub fn expires(mut self, time: impl Into<Timestamp>) -> Self {
        (self.draft.expiry, self.ttl) = (Some(time.into()), None);
        self
    }

    /// Names the message that it follows on from.
    pub fn parent(mut self, id: &'a str) -> Self {
        self.draft.parent = Some(id);
        self
    }

    /// Makes it the retained message of its path, which MQTT subscribers get first. With an empty body it removes that.
    pub fn retain(mut self) -> Self {
        self.draft.retain = true;
        self
    }

    /// Adds a file, which counts towards the message's size.
    pub fn attach(mut self, name: &str, content_type: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.attachments.push(name, content_type, bytes.as_ref());
        self
    }

    /// Compresses the body, before any sealing, unless that gains nothing or it is gzip or zlib already. It is stored and
    /// delivered so. Filters and schemas see through that, and the limit on a message's size holds for what they see.
    pub fn compress(mut self, format: Format) -> Self {
        self.compression = Some(Some(format));
        self
    }

    /// Sends the body as it is, even from a client that [compresses](crate::Builder::compress).
    pub fn uncompressed(mut self) -> Self {
        self.compression = Some(None);
        self
    }

    /// Promises that its receipt will be awaited, so that [`Client::flush`] need not report a failure a second time.
    /// It still does if the message passes through an outbox.
    pub fn awaited(mut self) -> Self {
        self.report = Report::Caller;
        self
    }

    #[inline]
    pub(crate) fn body(&self) -> &'a [u8] {
        self.draft.body
    }

    pub(crate) fn has_header(&self, name: &str) -> bool {
        self.headers.headers().get(name).is_some()
    }

    pub(crate) fn with_body(mut self, body: &'a [u8]) -> Self {
        self.draft.body = body;
        self
    }

    #[inline]
    pub(crate) fn draft_by(&self, clock: &CorrectedClock) -> Draft<'_> {
        let mut draft: Draft<'_> = self.draft;
        draft.headers = self.headers.headers();
        draft.attachments = self.attachments.attachments();
        draft.expiry = self.ttl.map(|ttl| clock.estimate().after(ttl)).or(draft.expiry);
        draft.time = self.time.unwrap_or_else(|| clock.now());
        draft
    }
}

impl Client {
    /// The message as it is to be sent. `deflated` is a place for its body.
    #[inline]
    pub(crate) async fn draft<'p>(
        &self,
        publication: &'p Publication<'_>,
        deflated: &'p mut Option<Vec<u8>>,
    ) -> Draft<'p> {
        let mut draft = publication.draft_by(&self.shared().clock);
        // One that is too large is deflated a fragment at a time, or refused: no reader would inflate it whole.
        if let Some(format) = self.format_for(publication).filter(|_| draft.body.len() <= self.max_message_size()) {
            *deflated = deflate(format, draft.body).await;
            draft.body = deflated.as_deref().unwrap_or(draft.body);
        }
        draft
    }

    #[inline]
    pub(crate) fn format_for(&self, publication: &Publication<'_>) -> Option<Format> {
        publication.compression.unwrap_or(self.0.defaults.compression)
    }
}

async fn deflate(format: Format, body: &[u8]) -> Option<Vec<u8>> {
    if body.len() <= QUICK_TO_DEFLATE {
        return format.deflate(body);
    }
    let body = body.to_vec();
    tokio::task::spawn_blocking(move || format.deflate(&body)).await.ok()?
}

/// The same message, to publish again. It is not [retained](Publication::retain) unless you say so.
impl<'a> From<&'a Message> for Publication<'a> {
    fn from(message: &'a Message) -> Self {
        let mut copy = Self { draft: message.record().to_draft(), ..Self::raw("", "") }.time(message.time());
        copy.draft.retain = false;
        message.headers().for_each(|(name, value)| copy.headers.push(name, value));
        message.attachments().for_each(|file| copy.attachments.push(file.name, file.content_type, file.bytes));
        copy
    }
}
