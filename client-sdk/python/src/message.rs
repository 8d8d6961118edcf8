//! What streams yield.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyString};
use serde_json::json;
use tidings_client::{Item, Value};

use crate::failure::Failure;
use crate::operation::{Gauge, Operation};
use crate::options::Options;
use crate::process::{Local, Process};
use crate::publishing::Letter;
use crate::stream::{Ending, Source, Stream};
use crate::text;
use crate::values::{Json, Moment, Span, helper, word};

#[derive(IntoPyObject)]
pub(crate) enum Yield {
    Message(Message),
    Large(Large),
    Request(Request),
    Notice(Notice),
    Chunk(Vec<u8>),
    Path(PathBuf),
}

impl Yield {
    pub(crate) fn of(process: &'static Process, item: Item) -> Self {
        let (kind, fields) = match item {
            Item::Message(message) => return Self::Message(Message::new(process, message)),
            Item::Large(large) => return Self::Large(Large(Local::new(process, large))),
            Item::Gap(ref it) => {
                ("Gap", json!({ "topic": it.topic, "from_": it.from, "to": it.to, "cause": word(it.cause) }))
            }
            Item::Unevaluated(ref it) => {
                ("Unevaluated", json!({ "topic": it.topic, "position": it.position, "reason": it.reason }))
            }
            Item::Withheld(ref it) => {
                let cause = it.cause.to_string();
                ("Withheld", json!({ "topic": it.topic, "position": it.position, "cause": cause, "reason": it.reason }))
            }
            Item::TopicDeleted { topic_id, ref name, .. } => {
                ("TopicDeleted", json!({ "topic": name, "topic_id": topic_id }))
            }
            _ => ("Notice", json!({})),
        };
        Self::Notice(Notice { kind, description: item.to_string(), fields: Json::of(fields) })
    }
}

/// Becomes an instance of a class of `tidings/_items.py`.
pub(crate) struct Notice {
    kind: &'static str,
    description: String,
    fields: Json,
}

impl<'py> IntoPyObject<'py> for Notice {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        let fields = self.fields.into_pyobject(py)?.cast_into::<PyDict>()?;
        fields.set_item("description", self.description)?;
        py.import("tidings._items")?.getattr(self.kind)?.call((), Some(&fields))
    }
}

/// A delivered message. Keeping it may keep up to 64 KiB of its neighbours too.
#[pyclass(frozen, module = "tidings")]
pub(crate) struct Message {
    pub(crate) process: &'static Process,
    pub(crate) inner: tidings_client::Message,
    body: PyOnceLock<Py<PyBytes>>,
    /// The Python object of its consumer. If that were collected before the verdict, the verdict would be lost.
    consumer: Mutex<Option<Py<PyAny>>>,
}

impl Message {
    pub(crate) fn new(process: &'static Process, inner: tidings_client::Message) -> Self {
        Self { process, inner, body: PyOnceLock::new(), consumer: Mutex::new(None) }
    }

    fn judge(&self, verdict: impl FnOnce(&tidings_client::Message)) -> PyResult<()> {
        self.process.check()?;
        verdict(&self.inner);
        self.hold(None);
        Ok(())
    }
}

#[pymethods]
impl Message {
    /// The body, byte for byte as published.
    #[getter]
    fn body<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        self.body.get_or_init(py, || PyBytes::new(py, self.inner.body()).unbind()).bind(py).clone()
    }

    /// The body, decoded as its byte-order mark, its XML declaration or its media type says, or else as UTF-8.
    #[getter]
    fn text<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let content_type = self.inner.content_type();
        match text::plain(self.inner.body(), content_type) {
            Some(text) => text.into_bound_py_any(py),
            None => helper(py, "decode")?.call1((self.body(py), content_type)),
        }
    }

    /// Where it was published.
    #[getter]
    fn path(&self) -> &str {
        self.inner.path()
    }

    /// The first segment of its path.
    #[getter]
    fn topic(&self) -> &str {
        self.inner.topic()
    }

    /// Its number in its topic.
    #[getter]
    fn position(&self) -> u64 {
        self.inner.position()
    }

    /// The id that its publisher gave it, or a generated one.
    #[getter]
    fn id(&self) -> String {
        self.inner.id()
    }

    /// Its headers, with their types. Of a repeated name it has the first, as filters do.
    #[getter]
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let headers = PyDict::new(py);
        for (name, value) in self.inner.headers() {
            let name = PyString::new(py, name);
            let value = match value {
                Value::String(text) | Value::Untyped(text) => text.into_bound_py_any(py),
                Value::Integer(number) => number.into_bound_py_any(py),
                Value::Float(number) => number.into_bound_py_any(py),
                Value::Boolean(truth) => truth.into_bound_py_any(py),
                other => other.to_string().into_bound_py_any(py),
            };
            if !headers.contains(&name)? {
                headers.set_item(name, value?)?;
            }
        }
        Ok(headers)
    }

    /// The body's media type, if the publisher declared one.
    #[getter]
    fn content_type(&self) -> Option<&str> {
        self.inner.content_type()
    }

    /// When the event happened, by its publisher's word.
    #[getter]
    fn time(&self) -> Moment {
        Moment(self.inner.time())
    }

    /// When the broker stored it.
    #[getter]
    fn stored_time(&self) -> Moment {
        Moment(self.inner.stored_time())
    }

    /// When it stops being worth delivering. For a request, when its caller stops waiting.
    #[getter]
    fn expires(&self) -> Option<Moment> {
        self.inner.expiry().map(Moment)
    }

    /// How soon a group serves it, from 0 to 9.
    #[getter]
    fn priority(&self) -> u8 {
        self.inner.priority().level()
    }

    /// The id of the message that it follows on from.
    #[getter]
    fn parent(&self) -> Option<&str> {
        self.inner.parent()
    }

    /// Where its answer goes, if it is a request.
    #[getter]
    fn reply_to(&self) -> Option<&str> {
        self.inner.reply_to()
    }

    /// The files that travel with it.
    #[getter]
    fn attachments<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let class = helper(py, "Attachment")?;
        self.inner.attachments().map(|file| class.call1((file.name, file.bytes, file.content_type))).collect()
    }

    /// The identity that published it, by a signature that this client has verified. `None` on an open topic.
    #[getter]
    fn publisher(&self) -> Option<&str> {
        self.inner.publisher()
    }

    /// The broker that signed it for a gateway's user, on whose word `publisher` then rests.
    #[getter]
    fn vouched_by(&self) -> Option<&str> {
        self.inner.vouched_by()
    }

    /// Whether this or another consumer may have had it before.
    #[getter]
    fn redelivered(&self) -> bool {
        self.inner.is_redelivered()
    }

    /// How often its durable has delivered it, or may have: 1 the first time.
    #[getter]
    fn deliveries(&self) -> u32 {
        self.inner.deliveries()
    }

    /// Whether a later event came before it, although the subscription is buffered or spaced.
    #[getter]
    fn late(&self) -> bool {
        self.inner.is_late()
    }

    /// How many published messages it stands for: 1, unless it is a bundle.
    #[getter]
    fn events(&self) -> usize {
        self.inner.events()
    }

    /// Tells its durable that it is dealt with. No verdict waits; the client's `flush` does, until they are stored.
    fn ack(&self) -> PyResult<()> {
        self.judge(tidings_client::Message::ack)
    }

    /// Says that it failed. It comes again after a back-off, or is a dead letter after its last attempt.
    #[pyo3(signature = (reason=""))]
    fn retry(&self, reason: &str) -> PyResult<()> {
        self.judge(|message| message.nack(reason))
    }

    /// Says that it can never succeed. It is a dead letter at once.
    #[pyo3(signature = (reason=""))]
    fn reject(&self, reason: &str) -> PyResult<()> {
        self.judge(|message| message.reject(reason))
    }

    /// Asks its group for this long from now to finish it, or else for the group's own deadline.
    #[pyo3(signature = (time=None))]
    fn extend(&self, time: Option<Span>) -> PyResult<()> {
        self.process.check()?;
        self.inner.extend(time.map_or(Duration::ZERO, |time| time.0));
        Ok(())
    }

    /// Keeps another consumer alive, and gives back the one that it kept.
    #[pyo3(name = "_hold")]
    fn hold(&self, consumer: Option<Py<PyAny>>) -> Option<Py<PyAny>> {
        std::mem::replace(&mut self.consumer.lock(), consumer)
    }

    fn __repr__(&self) -> String {
        format!("<Message {} {}, of {} bytes>", self.path(), self.position(), self.inner.body().len())
    }
}

#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Large(Local<tidings_client::Large>);

#[pymethods]
impl Large {
    #[getter]
    fn envelope(&self) -> PyResult<Message> {
        Ok(Message::new(self.0.process, self.0.get()?.envelope().clone()))
    }

    #[getter]
    fn size(&self) -> PyResult<u64> {
        Ok(self.0.get()?.size())
    }

    fn save(&self, file: PathBuf, progress: Option<Py<PyAny>>) -> PyResult<Operation> {
        let (large, gauge) = (self.0.get()?.clone(), Gauge::default());
        let saved = gauge.clone();
        let saving = async move { Ok(large.save(file, |done| saved.set(done, Some(large.size()))).await?) };
        Ok(Operation::new(self.0.process, saving).reporting(gauge, progress))
    }

    fn read(&self) -> PyResult<Operation> {
        let large = self.0.get()?.clone();
        Ok(Operation::new(self.0.process, async move {
            let (mut chunks, mut body) = (large.chunks(0).await?, Vec::new());
            while let Some(chunk) = chunks.try_next().await? {
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        }))
    }

    fn chunks(&self, offset: u64) -> PyResult<Stream> {
        let large = self.0.get()?.clone();
        let chunks = futures_util::stream::once(async move { large.chunks(offset).await }).try_flatten();
        Ok(Stream::new(self.0.process, Source::Chunks(Box::pin(chunks)), Ending::default()))
    }
}

#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Request(Local<Arc<tidings_client::Request>>);

impl Request {
    pub(crate) fn new(process: &'static Process, request: tidings_client::Request) -> Self {
        Self(Local::new(process, Arc::new(request)))
    }
}

#[pymethods]
impl Request {
    #[getter]
    fn message(&self) -> PyResult<Message> {
        Ok(Message::new(self.0.process, self.0.get()?.message().clone()))
    }

    fn reply(&self, body: &Bound<'_, PyAny>, mut options: Options<'_>) -> PyResult<Operation> {
        let letter = Letter::take(&PyString::new(body.py(), ""), body, &mut options)?;
        let (request, timeout) = (self.0.get()?.clone(), options.take("timeout")?);
        options.finish()?;
        Operation::new(self.0.process, async move { Ok(request.reply(letter.publication()).await?) }).limited(timeout)
    }

    fn fail(&self, reason: String) -> PyResult<Operation> {
        let request = self.0.get()?.clone();
        Ok(Operation::new(self.0.process, async move { Ok(request.fail(&reason).await?) }))
    }
}

/// The messages that a broker refused from the outbox in this folder, oldest first, each with the reason.
#[pyfunction]
pub(crate) fn refused(py: Python<'_>, outbox: PathBuf) -> PyResult<Vec<(Message, String)>> {
    let process = Process::current()?;
    let all: Result<Vec<_>, _> = py.detach(|| tidings_client::outbox::refused(outbox).collect());
    Ok(all.map_err(Failure::from)?.into_iter().map(|it| (Message::new(process, it.message), it.reason)).collect())
}
