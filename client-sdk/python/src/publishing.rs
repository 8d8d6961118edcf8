//! Messages on their way out.

use parking_lot::Mutex;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyBool;
use tidings_client::{Format, Priority, Publication};
use tidings_wire::{AttachmentBlock, HeaderBlock};

use crate::failure::Failure;
use crate::message::Message;
use crate::operation::Operation;
use crate::options::{Options, blame};
use crate::process::{Local, Process};
use crate::text::may_declare_encoding;
use crate::values::{Body, Moment, Span, each_entry, from_python, helper, with_header, word};

/// `True` for gzip, a format's name, or `False`.
#[derive(Clone, Copy)]
pub(crate) struct Compression(pub(crate) Option<Format>);

from_python!(Compression, |object| Ok(Self(match object.cast::<PyBool>() {
    Ok(truth) => truth.is_true().then(Format::default),
    Err(_) => Some(object.extract::<&str>()?.parse().map_err(PyValueError::new_err)?),
})));

struct Level(Priority);

from_python!(Level, |object| {
    let level = u8::try_from(object.extract::<i64>()?).ok().and_then(Priority::new);
    level.map(Self).ok_or_else(|| PyValueError::new_err("give a number from 0 to 9"))
});

struct Headers(HeaderBlock);

from_python!(Headers, |object| {
    let mut block = HeaderBlock::default();
    each_entry(object, |name, value| {
        with_header(&value, |value| block.push(name, value)).map_err(|error| blame(object.py(), name, error))
    })?;
    Ok(Self(block))
});

struct Attachments(AttachmentBlock);

from_python!(Attachments, |object| {
    let mut block = AttachmentBlock::default();
    for attachment in helper(object.py(), "attachments_of")?.call1((object,))?.try_iter()? {
        let (name, data, content_type): (PyBackedStr, Body, PyBackedStr) = attachment?.extract()?;
        block.push(&name, &content_type, data.as_ref());
    }
    Ok(Self(block))
});

/// Owns what a [`Publication`] borrows.
pub(crate) struct Letter {
    path: PyBackedStr,
    body: Body,
    is_raw: bool,
    is_retained: bool,
    content_type: Option<PyBackedStr>,
    headers: Option<Headers>,
    id: Option<PyBackedStr>,
    parent: Option<PyBackedStr>,
    time: Option<Moment>,
    ttl: Option<Span>,
    expires: Option<Moment>,
    priority: Option<Level>,
    compression: Option<Compression>,
    attachments: Option<Attachments>,
}

impl Letter {
    pub(crate) fn take(path: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>, options: &mut Options<'_>) -> PyResult<Self> {
        let mut letter = Self {
            path: path.extract().map_err(|error| blame(options.py, "path", error))?,
            body: body.extract()?,
            headers: options.take("headers")?,
            is_raw: options.flag("raw")?,
            content_type: options.take("content_type")?,
            is_retained: options.flag("retain")?,
            id: options.take("id")?,
            parent: options.take("parent")?,
            time: options.take("time")?,
            ttl: options.take("ttl")?,
            expires: options.take("expires")?,
            priority: options.take("priority")?,
            compression: options.take("compress")?,
            attachments: options.take("attach")?,
        };
        if letter.ttl.is_some() && letter.expires.is_some() {
            return Err(PyValueError::new_err("give ttl or expires, not both"));
        }
        let content_type = letter.content_type.as_deref();
        if matches!(&letter.body, Body::Text(text) if may_declare_encoding(text, content_type)) {
            letter.body = helper(options.py, "encode")?.call1((body, content_type))?.extract()?;
        }
        Ok(letter)
    }

    pub(crate) fn publication(&self) -> Publication<'_> {
        let (path, body) = (&*self.path, &self.body);
        let mut it = if self.is_raw { Publication::raw(path, body) } else { Publication::xml(path, body) };
        for (name, value) in self.headers.iter().flat_map(|headers| headers.0.headers()) {
            it = it.header(name, value);
        }
        for file in self.attachments.iter().flat_map(|attachments| attachments.0.attachments()) {
            it = it.attach(file.name, file.content_type, file.bytes);
        }
        it = self.content_type.as_deref().into_iter().fold(it, Publication::content_type);
        it = self.id.as_deref().into_iter().fold(it, Publication::id);
        it = self.parent.as_deref().into_iter().fold(it, Publication::parent);
        it = self.time.iter().fold(it, |it, time| it.time(time.0));
        it = self.ttl.iter().fold(it, |it, ttl| it.ttl(ttl.0));
        it = self.expires.iter().fold(it, |it, time| it.expires(time.0));
        it = self.priority.iter().fold(it, |it, level| it.priority(level.0));
        it = if self.is_retained { it.retain() } else { it };
        match self.compression {
            Some(Compression(Some(format))) => it.compress(format),
            Some(Compression(None)) => it.uncompressed(),
            None => it,
        }
    }
}

/// A message is stored.
#[pyclass(frozen, eq, module = "tidings")]
#[derive(PartialEq)]
pub(crate) struct Receipt(tidings_client::Receipt);

impl From<tidings_client::Receipt> for Receipt {
    fn from(receipt: tidings_client::Receipt) -> Self {
        Self(receipt)
    }
}

#[pymethods]
impl Receipt {
    /// Its number in its topic.
    #[getter]
    fn position(&self) -> u64 {
        self.0.position
    }

    /// `disk` if it is synced there, or `memory`.
    #[getter]
    fn storage(&self) -> String {
        word(self.0.storage)
    }

    /// It had been stored before, under its id or by an earlier attempt, and was not stored again.
    #[getter]
    fn duplicate(&self) -> bool {
        self.0.duplicate
    }

    fn __repr__(&self) -> String {
        let duplicate = if self.0.duplicate { ", a duplicate" } else { "" };
        format!("<Receipt for position {} in {}{duplicate}>", self.0.position, self.storage())
    }
}

#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Transaction(Local<Mutex<Option<tidings_client::Transaction>>>);

fn over() -> Failure {
    Failure::closed("the transaction is over; begin another")
}

impl Transaction {
    pub(crate) fn new(process: &'static Process, transaction: tidings_client::Transaction) -> Self {
        Self(Local::new(process, Mutex::new(Some(transaction))))
    }

    fn change<T>(&self, change: impl FnOnce(&mut tidings_client::Transaction) -> T) -> Result<T, Failure> {
        self.0.get()?.lock().as_mut().map(change).ok_or_else(over)
    }
}

#[pymethods]
impl Transaction {
    fn consume(&self, message: &Message) -> PyResult<()> {
        message.process.check()?;
        Ok(self.change(|transaction| transaction.consume(&message.inner))?)
    }

    fn publish(&self, path: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>, mut options: Options<'_>) -> PyResult<()> {
        let letter = Letter::take(path, body, &mut options)?;
        options.finish()?;
        Ok(self.change(|transaction| transaction.publish(letter.publication()))?.map_err(Failure::from)?)
    }

    /// It goes on if the wait for it ends, since its consumers must learn of a success.
    fn commit(&self, timeout: Option<Span>) -> PyResult<Operation> {
        let transaction = self.0.get()?.lock().take();
        let committing = async move { Ok(tokio::spawn(transaction.ok_or_else(over)?.commit()).await??) };
        Operation::new(self.0.process, committing).limited(timeout)
    }

    fn abort(&self) -> PyResult<()> {
        self.0.get()?.lock().take();
        Ok(())
    }

    #[getter]
    fn open(&self) -> PyResult<bool> {
        Ok(self.0.get()?.lock().is_some())
    }
}
