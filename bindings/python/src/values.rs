//! Values, between Python's and the bus's. Nothing is rounded on the way.

use deltabus::{Field, Timestamp, Type, Value, WideDecimal};
use deltabus_format::parse_time;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyInt, PyList, PyMapping, PyString};

/// A function or a class of a Python module, which is imported once.
macro_rules! imported {
    ($py:expr, $module:literal, $name:literal) => {{
        static FOUND: pyo3::sync::PyOnceLock<Py<PyAny>> = pyo3::sync::PyOnceLock::new();
        FOUND.import($py, $module, $name)
    }};
}
pub(crate) use imported;

pub(crate) fn from_time(py: Python<'_>, time: Timestamp) -> PyResult<Bound<'_, PyAny>> {
    imported!(py, "deltabus._values", "timestamp_of")?.call1((time.as_nanos(),))
}

pub(crate) fn from_decimal(py: Python<'_>, number: impl ToString) -> PyResult<Bound<'_, PyAny>> {
    imported!(py, "decimal", "Decimal")?.call1((number.to_string(),))
}

/// A field that the row lacks is None.
pub(crate) fn from_row<'py>(
    py: Python<'py>,
    fields: &[Field],
    values: &[Value],
) -> PyResult<Bound<'py, PyDict>> {
    let row = PyDict::new(py);
    for (field, value) in fields
        .iter()
        .zip(values.iter().chain(std::iter::repeat(&Value::Null)))
        .filter(|(field, _)| !field.is_padding())
    {
        row.set_item(field.name(), from_value(py, field.kind(), value)?)?;
    }
    Ok(row)
}

fn from_value<'py>(py: Python<'py>, kind: &Type, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match (value, kind) {
        (Value::Null, _) => Ok(py.None().into_bound(py)),
        (Value::Bool(flag), _) => flag.into_bound_py_any(py),
        (Value::Int(whole), _) if let Ok(small) = i64::try_from(*whole) => {
            small.into_bound_py_any(py)
        }
        (Value::Int(whole), _) => whole.into_bound_py_any(py),
        (Value::Float(x), _) => x.into_bound_py_any(py),
        (Value::Decimal(number), &Type::WideDecimal { scale, .. }) => {
            from_decimal(py, format!("{number:.*}", scale.into()))
        }
        (Value::Decimal(number), _) => from_decimal(py, number),
        (Value::Timestamp(time), _) => from_time(py, *time),
        (Value::Date(days), _) => imported!(py, "deltabus._values", "date_of")?.call1((days,)),
        (Value::Text(text), _) => text.into_bound_py_any(py),
        (Value::Binary(bytes), _) => Ok(PyBytes::new(py, bytes).into_any()),
        (Value::Array(values), Type::Array(element) | Type::FixedArray(element, _)) => {
            let values = values.iter().map(|value| from_value(py, element.kind(), value));
            Ok(PyList::new(py, values.collect::<PyResult<Vec<_>>>()?)?.into_any())
        }
        (Value::Struct(values), Type::Struct(members)) => {
            Ok(from_row(py, members, values)?.into_any())
        }
        _ => Err(PyTypeError::new_err(format!("{value} is not a {kind}"))),
    }
}

/// A datetime with a zone, text as the command line takes it, or nanoseconds since 1970.
pub(crate) fn to_time(time: &Bound<'_, PyAny>) -> PyResult<Timestamp> {
    if let Ok(text) = time.cast::<PyString>() {
        return parse_time(&text.to_cow()?)
            .map_err(|error| PyValueError::new_err(error.to_string()));
    }
    let nanos = if time.is_exact_instance_of::<PyInt>() {
        time.clone()
    } else {
        imported!(time.py(), "deltabus._values", "nanos_of")?.call1((time,))?
    };
    nanos.extract().map(Timestamp::from_nanos)
}

/// A column that is left out is null, or zero if it `is_optional`.
pub(crate) fn to_row(
    fields: &[Field],
    row: &Bound<'_, PyAny>,
    is_optional: impl Fn(&Field) -> bool,
) -> PyResult<Vec<Value>> {
    let row = row.cast::<PyMapping>().map_err(|_| {
        PyTypeError::new_err("a row is a mapping from the names of columns to values")
    })?;
    let mut given = 0;
    let value_of = |field: &Field| match row.contains(field.name())? {
        true => {
            given += 1;
            to_field(field, &row.get_item(field.name())?)
        }
        false if field.is_nullable() || field.is_padding() || is_optional(field) => {
            Ok(field.missing())
        }
        false => Err(PyValueError::new_err(format!("the row lacks the column {}", field.name()))),
    };
    let values = fields.iter().map(value_of).collect::<PyResult<_>>();
    if values.is_err() || given < row.len()? {
        for key in row.keys()? {
            if !fields.iter().any(|field| key.eq(field.name()).unwrap_or(false)) {
                return Err(PyValueError::new_err(format!("there is no column {key}")));
            }
        }
    }
    values
}

/// An error names the field.
pub(crate) fn to_field(field: &Field, value: &Bound<'_, PyAny>) -> PyResult<Value> {
    let py = value.py();
    to_value(field.kind(), value).map_err(|error| {
        let message = format!("column {}: {}", field.name(), error.value(py));
        match error {
            _ if error.is_instance_of::<PyTypeError>(py) => PyTypeError::new_err(message),
            _ if error.is_instance_of::<pyo3::exceptions::PyException>(py) => {
                PyValueError::new_err(message)
            }
            other => other,
        }
    })
}

fn to_value(kind: &Type, value: &Bound<'_, PyAny>) -> PyResult<Value> {
    let misfit = || PyTypeError::new_err(format!("{value:?} is not a {kind}"));
    Ok(match kind {
        _ if value.is_none() => Value::Null,
        Type::Bool => Value::Bool(value.extract()?),
        _ if value.is_instance_of::<PyBool>() => return Err(misfit()),
        Type::Int(_) | Type::UInt(_) => {
            Value::Int(value.extract::<i64>().map(i128::from).or_else(|_| value.extract())?)
        }
        Type::Float(_) => Value::Float(value.extract()?),
        Type::Decimal | Type::WideDecimal { .. } | Type::Numeric => to_decimal(value)?.into(),
        Type::Timestamp => to_time(value)?.into(),
        Type::Date => Value::Date(
            imported!(value.py(), "deltabus._values", "days_of")?.call1((value,))?.extract()?,
        ),
        Type::Binary => Value::Binary(value.extract::<std::borrow::Cow<'_, [u8]>>()?.into()),
        Type::Array(_) | Type::FixedArray(..)
            if value.is_instance_of::<PyString>() || value.cast::<PyMapping>().is_ok() =>
        {
            return Err(misfit());
        }
        Type::Array(element) | Type::FixedArray(element, _) => Value::Array(
            value
                .try_iter()?
                .map(|item| to_value(element.kind(), &item?))
                .collect::<PyResult<_>>()?,
        ),
        Type::Struct(members) => Value::Struct(to_row(members, value, |_| false)?),
        _ => Value::Text(value.extract()?),
    })
}

fn to_decimal(value: &Bound<'_, PyAny>) -> PyResult<WideDecimal> {
    /// No decimal of the bus has a digit this far from the point, and spelling one out could take any memory.
    const FARTHEST: i64 = 100;
    let text = match value.is_instance(imported!(value.py(), "decimal", "Decimal")?)? {
        true if value.call_method0("adjusted")?.extract::<i64>()?.abs() < FARTHEST => {
            value.call_method1("__format__", ("f",))?.str()?
        }
        true => return Err(PyValueError::new_err(format!("{value} has too many digits"))),
        false if value.is_instance_of::<PyString>() || value.is_instance_of::<PyInt>() => {
            value.str()?
        }
        false => {
            return Err(PyTypeError::new_err(format!(
                "{value:?} is not exact; give a Decimal, an int or a str"
            )));
        }
    };
    text.to_cow()?
        .parse()
        .map_err(|error: deltabus::Error| PyValueError::new_err(error.to_string()))
}
