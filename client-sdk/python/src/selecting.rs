//! The keyword arguments that say which messages are wanted, and how.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyMapping, PyString};
use tidings_client::admin::{DurableOptions, Key};
use tidings_client::services::Services;
use tidings_client::{Client, Clock, Consumer, End, Filters, Selection, Start};
use tidings_wire::build;
use tidings_wire::notation::Pos;

use crate::failure::Failure;
use crate::options::{Options, blame};
use crate::values::{Pairs, Period, Place, Span, Texts, Word, each_entry};

/// A selection whose ends may be ages, which count back from a client's clock.
#[derive(Clone)]
pub(crate) struct Wish {
    pub(crate) selection: Selection,
    pub(crate) from: Option<Pos>,
    to: Option<Pos>,
}

impl Wish {
    /// The filters and the start.
    pub(crate) fn plain(pattern: String, options: &mut Options<'_>) -> PyResult<Self> {
        let selection = Selection::new(pattern).filtered(take_filters(options)?);
        Ok(Self { selection, from: options.take("from_")?.map(|Place(from)| from), to: None })
    }

    pub(crate) fn live(pattern: String, options: &mut Options<'_>) -> PyResult<Self> {
        let mut wish = Self::plain(pattern, options)?.resuming(options)?;
        wish.selection.lossy = options.flag("lossy")?;
        wish.selection.consumer = take_consumer(options, &wish.selection.filters)?.map(Box::new);
        Ok(wish)
    }

    pub(crate) fn replay(pattern: String, options: &mut Options<'_>) -> PyResult<Self> {
        let mut wish = Self::plain(pattern, options)?.resuming(options)?;
        wish.from.get_or_insert(Pos::At(Start::Oldest));
        wish.to = Some(options.take("to")?.map_or(Pos::At(Start::Now), |Place(to)| to));
        wish.selection.by = options.take("by")?.map_or(Clock::Stored, |Word(by)| by);
        Ok(wish)
    }

    fn resuming(mut self, options: &mut Options<'_>) -> PyResult<Self> {
        let cursor = options.take::<String>("resume")?.map(|text| serde_json::from_str(&text)).transpose();
        let unknown = |_| PyValueError::new_err("resume: give what a subscription's `cursor` was");
        self.selection.resume = cursor.map_err(unknown)?;
        Ok(self)
    }

    pub(crate) fn resolve(self, client: &Client) -> Result<Selection, Failure> {
        let Self { mut selection, from, to } = self;
        let now = if selection.by == Clock::Event { client.now() } else { client.broker_time() };
        selection.from = from.map_or(Start::Now, |from| from.at(now));
        let backwards = || Failure::bad_request("from_ lies after to");
        selection.to = match (selection.from, to.map(|to| to.at(now))) {
            (_, None) => None,
            (Start::Position(from), Some(Start::Position(to))) if from > to => return Err(backwards()),
            (Start::Time(from), Some(Start::Time(to))) if from > to => return Err(backwards()),
            (_, Some(Start::Position(position))) => Some(End::Position(position)),
            (_, Some(Start::Time(time))) => Some(End::Time(time)),
            (_, Some(Start::Now)) => Some(End::Newest),
            _ => return Err(Failure::bad_request("to takes 'now', a position, a time or an age")),
        };
        Ok(selection)
    }
}

pub(crate) fn take_filters(options: &mut Options<'_>) -> PyResult<Filters> {
    let mut texts = |name| options.take::<Texts>(name).map(|texts| texts.unwrap_or_default().0);
    let (xpath, regex, path_regex, selector) =
        (texts("xpath")?, texts("regex")?, texts("path_regex")?, texts("where")?);
    Ok(build!(Filters {
        xpath: xpath,
        regex: regex,
        path_regex: path_regex,
        selector: selector,
        namespaces: options.take::<Pairs>("ns")?.unwrap_or_default().0.into_iter().collect(),
        any_namespace: options.flag("any_ns")?,
        tags: options.take::<Pairs>("tag")?.unwrap_or_default().0,
    }))
}

/// The filters, if they are to replace those that something has.
pub(crate) fn replacing(filters: Filters, options: &mut Options<'_>) -> PyResult<Option<Filters>> {
    Ok((options.flag("no_filters")? || !filters.is_empty()).then_some(filters))
}

fn take_consumer(options: &mut Options<'_>, filters: &Filters) -> PyResult<Option<Consumer>> {
    let (durable, group) = (options.take::<String>("durable")?, options.take::<String>("group")?);
    let mut consumer = build!(Consumer {
        change_filter: options.flag("change_filter")?,
        in_flight: options.take("in_flight")?.unwrap_or(0),
        options: take_durable_options(options, filters)?,
    });
    if let Some(only) = options.take::<Bound<'_, PyAny>>("only")? {
        let mut only: Options<'_> = only.extract().map_err(|error| blame(options.py, "only", error))?;
        consumer.only = take_filters(&mut only)?;
        only.finish()?;
    }
    (consumer.name, consumer.group) = match (durable, group) {
        (Some(name), None) => (name, false),
        (None, Some(name)) => (name, true),
        (Some(_), Some(_)) => return Err(PyValueError::new_err("give durable or group, not both")),
        (None, None) if consumer == Consumer::default() => return Ok(None),
        (None, None) => return Err(PyTypeError::new_err("a consumer's settings need durable=NAME or group=NAME")),
    };
    Ok(Some(consumer))
}

/// `filters` lend their prefixes to `key_xpath`.
pub(crate) fn take_durable_options(options: &mut Options<'_>, filters: &Filters) -> PyResult<DurableOptions> {
    let by_xpath =
        options.take("key_xpath")?.map(|expression| Key::Xpath { expression, ns: filters.namespaces.clone() });
    let key = match (options.take("key_header")?, by_xpath) {
        (Some(_), Some(_)) => return Err(PyValueError::new_err("give key_header or key_xpath, not both")),
        (header, by_xpath) => header.map(Key::Header).or(by_xpath),
    };
    let (max_attempts, dead_letter) = (options.take("max_attempts")?, options.take("dead_letter")?);
    let mut millis = |name| options.take(name).map(|period| period.map(Period::millis));
    Ok(build!(DurableOptions {
        max_lag_ms: millis("max_lag")?,
        expires_ms: millis("expires")?,
        ack_deadline_ms: millis("ack_deadline")?,
        backoff_ms: millis("backoff")?,
        max_backoff_ms: millis("max_backoff")?,
        aging_ms: millis("aging")?,
        max_attempts: max_attempts,
        dead_letter: dead_letter,
        key: key,
    }))
}

/// Those that are given, on top of the client's; `None` if none is.
pub(crate) fn take_services(options: &mut Options<'_>, usual: &Services) -> PyResult<Option<Services>> {
    let mut services = None;
    for flag in Services::NAMES {
        let name = flag.replace('-', "_");
        if let Some(value) = options.take::<Bound<'_, PyAny>>(&name)? {
            let earlier = services.unwrap_or_else(|| usual.clone());
            let set = as_flag(&name, &value).and_then(|text| earlier.set(flag, &text).map_err(PyValueError::new_err));
            services = Some(set.map_err(|error| blame(options.py, &name, error))?);
        }
    }
    Ok(services)
}

/// The value as the command would be given it.
fn as_flag(name: &str, value: &Bound<'_, PyAny>) -> PyResult<String> {
    if let Ok(truth) = value.cast::<PyBool>() {
        Ok(truth.is_true().to_string())
    } else if value.cast::<PyMapping>().is_ok() {
        let mut parts = Vec::new();
        each_entry(value, |name, value| as_flag(name, &value).map(|text| parts.push(format!("{name}={text}"))))?;
        Ok(parts.join(","))
    } else if matches!(name, "time" | "spacing") && !value.is_instance_of::<PyString>() {
        Ok(format!("{}us", value.extract::<Span>()?.0.as_micros()))
    } else {
        Ok(value.str()?.to_str()?.to_owned())
    }
}
