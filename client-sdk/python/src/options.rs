//! Keyword arguments.

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyDict;

/// Those that have not been taken yet. `None` counts as left out.
pub(crate) struct Options<'py> {
    pub(crate) py: Python<'py>,
    given: Vec<(PyBackedStr, Bound<'py, PyAny>)>,
}

impl<'py> FromPyObject<'_, 'py> for Options<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let dict = object.cast::<PyDict>()?;
        let given = dict.iter().map(|(name, value)| Ok((name.extract()?, value))).collect::<PyResult<_>>()?;
        Ok(Self { py: object.py(), given })
    }
}

impl<'py> Options<'py> {
    #[inline]
    pub(crate) fn take<T: FromPyObjectOwned<'py>>(&mut self, name: &str) -> PyResult<Option<T>> {
        match self.given.iter().position(|(given, _)| **given == *name) {
            Some(index) => self.convert(name, index),
            None => Ok(None),
        }
    }

    fn convert<T: FromPyObjectOwned<'py>>(&mut self, name: &str, index: usize) -> PyResult<Option<T>> {
        let (_, value) = self.given.swap_remove(index);
        if value.is_none() {
            return Ok(None);
        }
        value.extract().map(Some).map_err(|error: T::Error| blame(self.py, name, error.into()))
    }

    pub(crate) fn need<T: FromPyObjectOwned<'py>>(&mut self, name: &str) -> PyResult<T> {
        self.take(name)?.ok_or_else(|| PyTypeError::new_err(format!("{name} is required")))
    }

    pub(crate) fn flag(&mut self, name: &str) -> PyResult<bool> {
        Ok(self.take(name)?.unwrap_or(false))
    }

    /// Fails if any is left.
    pub(crate) fn finish(self) -> PyResult<()> {
        match self.given.first() {
            Some((name, _)) => Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'"))),
            None => Ok(()),
        }
    }
}

/// Says which argument is at fault.
pub(crate) fn blame(py: Python<'_>, name: &str, error: PyErr) -> PyErr {
    let message = format!("{name}: {}", error.value(py));
    if error.is_instance_of::<PyTypeError>(py) {
        PyTypeError::new_err(message)
    } else if error.is_instance_of::<PyValueError>(py) || error.is_instance_of::<PyOverflowError>(py) {
        PyValueError::new_err(message)
    } else {
        error
    }
}
