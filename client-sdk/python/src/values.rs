//! Python's values as the SDK takes them, and back.

use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyMapping, PyMemoryView, PyString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidings_wire::notation::Pos;
use tidings_wire::units::{parse_duration, parse_size};
use tidings_wire::{Start, Timestamp};

/// A function of `tidings/_helpers.py`.
pub(crate) fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static HELPERS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    HELPERS.get_or_try_init(py, || py.import("tidings._helpers").map(Bound::unbind))?.bind(py).getattr(name)
}

pub(crate) fn expected(wanted: &str, given: &Bound<'_, PyAny>) -> PyErr {
    given.get_type().name().map_or_else(|it| it, |name| PyTypeError::new_err(format!("give {wanted}, not {name}")))
}

/// Implements `FromPyObject` by a function of the object.
macro_rules! from_python {
    ($type:ty $(where $generic:ident: $bound:path)?, |$object:ident| $body:expr) => {
        impl<'py $(, $generic: $bound)?> FromPyObject<'_, 'py> for $type {
            type Error = PyErr;

            fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                let $object: &Bound<'py, PyAny> = &object;
                $body
            }
        }
    };
}
pub(crate) use from_python;

fn as_text<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Option<&'a str>> {
    object.cast::<PyString>().ok().map(|text| text.to_str()).transpose()
}

/// Seconds, a `timedelta`, or text such as `250ms`.
#[derive(Clone, Copy)]
pub(crate) struct Span(pub(crate) Duration);

from_python!(Span, |object| {
    if let Some(text) = as_text(object)? {
        return parse_duration(text).map(Self).map_err(PyValueError::new_err);
    }
    let seconds = object.extract().or_else(|_| object.call_method0("total_seconds")?.extract());
    let seconds: f64 = seconds.map_err(|_| expected("seconds, a timedelta or text such as '250ms'", object))?;
    if seconds.is_nan() || seconds < 0.0 {
        return Err(PyValueError::new_err(format!("a duration cannot be {seconds} seconds")));
    }
    Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
});

impl Span {
    pub(crate) fn millis(self) -> u64 {
        self.0.as_micros().div_ceil(1000).try_into().unwrap_or(u64::MAX)
    }
}

/// A [`Span`] or `never`, which brokers take as zero.
pub(crate) struct Period(Span);

from_python!(Period, |object| {
    if as_text(object)? == Some("never") { Ok(Self(Span(Duration::ZERO))) } else { object.extract().map(Self) }
});

impl Period {
    pub(crate) fn millis(self) -> u64 {
        self.0.millis()
    }
}

/// Bytes, or text such as `64KiB`.
pub(crate) struct Size(pub(crate) u64);

from_python!(Size, |object| match as_text(object)? {
    Some(text) => parse_size(text).map(Self).map_err(PyValueError::new_err),
    None => object.extract().map(Self),
});

impl Size {
    pub(crate) fn bytes(self) -> usize {
        self.0.try_into().unwrap_or(usize::MAX)
    }
}

/// A `datetime`; coming from Python, also RFC 3339 text.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub(crate) Timestamp);

from_python!(Moment, |object| match as_text(object)? {
    Some(text) => text.parse().map(Self).map_err(PyValueError::new_err),
    None => Ok(Self(Timestamp::from_micros(helper(object.py(), "micros_of")?.call1((object,))?.extract()?))),
});

impl<'py> IntoPyObject<'py> for Moment {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        helper(py, "datetime_of")?.call1((self.0.as_micros(),))
    }
}

/// A place in a log: as the command takes it, or a position, a `datetime`, or a `timedelta` for an age.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub(crate) Pos);

from_python!(Place, |object| Ok(Self(match as_text(object)? {
    Some(text) => text.parse().map_err(PyValueError::new_err)?,
    None if object.is_instance_of::<PyInt>() => Pos::At(Start::Position(object.extract()?)),
    None if object.hasattr("total_seconds")? => Pos::Age(object.call_method0("__abs__")?.extract::<Span>()?.0),
    None => Pos::At(Start::Time(object.extract::<Moment>()?.0)),
})));

/// The name of one of an enum's variants.
pub(crate) struct Word<T>(pub(crate) T);

from_python!(Word<T> where T: DeserializeOwned, |object| {
    let word: String = object.extract()?;
    serde_json::from_value(word.into()).map(Self).map_err(|cause| PyValueError::new_err(cause.to_string()))
});

/// The other way.
pub(crate) fn word(variant: impl Serialize) -> String {
    if let Ok(serde_json::Value::String(name)) = serde_json::to_value(variant) { name } else { String::new() }
}

/// One string, or any number.
#[derive(Default)]
pub(crate) struct Texts(pub(crate) Vec<String>);

from_python!(Texts, |object| match as_text(object)? {
    Some(text) => Ok(Self(vec![text.to_owned()])),
    None => object.try_iter()?.map(|text| text?.extract()).collect::<PyResult<_>>().map(Self),
});

/// Calls `visit` with each name and value of a mapping.
pub(crate) fn each_entry<'py>(
    mapping: &Bound<'py, PyAny>,
    mut visit: impl FnMut(&str, Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let mut entry = |(name, value): (Bound<'py, PyAny>, _)| {
        visit(as_text(&name)?.ok_or_else(|| expected("names as str", &name))?, value)
    };
    if let Ok(dict) = mapping.cast_exact::<PyDict>() {
        return dict.iter().try_for_each(entry);
    }
    let items = mapping.cast::<PyMapping>().map_err(|_| expected("a mapping", mapping))?.items()?;
    items.iter().try_for_each(|item| entry(item.extract()?))
}

/// Gives `take` a header's value.
pub(crate) fn with_header<T>(value: &Bound<'_, PyAny>, take: impl FnOnce(tidings_wire::Value<'_>) -> T) -> PyResult<T> {
    Ok(take(if let Some(text) = as_text(value)? {
        text.into()
    } else if let Ok(truth) = value.cast::<PyBool>() {
        truth.is_true().into()
    } else if let Ok(number) = value.cast::<PyFloat>() {
        number.value().into()
    } else if value.is_instance_of::<PyInt>() || value.hasattr("__index__")? {
        let too_large = |_| PyValueError::new_err("a header's integer must fit in 64 bits; give a larger one as a str");
        value.extract::<i64>().map_err(too_large)?.into()
    } else {
        return Err(expected("a header's value as str, int, float or bool", value));
    }))
}

/// A mapping whose values count as their text.
#[derive(Default)]
pub(crate) struct Pairs(pub(crate) Vec<(String, String)>);

from_python!(Pairs, |object| {
    let mut pairs = Vec::new();
    each_entry(object, |name, value| with_header(&value, |value| pairs.push((name.to_owned(), value.to_string()))))?;
    Ok(Self(pairs))
});

/// Bytes, which are not copied if they cannot change, or text.
pub(crate) enum Body {
    Bytes(PyBackedBytes),
    Text(PyBackedStr),
}

from_python!(Body, |object| {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return Ok(Self::Bytes(bytes.clone().into()));
    } else if object.is_instance_of::<PyString>() {
        return object.extract().map(Self::Text);
    }
    let view = PyMemoryView::from(object).map_err(|_| expected("a body as str or bytes", object))?;
    Ok(Self::Bytes(view.call_method0("tobytes")?.extract()?))
});

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
        }
    }
}

/// Becomes the dicts and lists that `json.loads` would give.
pub(crate) struct Json(String);

impl Json {
    pub(crate) fn of(value: impl Serialize) -> Self {
        Self(serde_json::to_string(&value).expect("the SDK's answers came as JSON"))
    }
}

impl<'py> IntoPyObject<'py> for Json {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        py.import("json")?.call_method1("loads", (self.0,))
    }
}
