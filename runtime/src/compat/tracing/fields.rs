//! A copy of a span's fields that may pass to another thread's thread-locals.
//!
//! The originals may not: a field can be an `Rc`, and its `Debug` can use any thread-local.

use std::error::Error;
use std::fmt;
use tracing_core::field::{self, Field, Value, Visit};
use tracing_core::span::Attributes;

/// The values, by field index.
pub(super) struct Fields(Vec<Option<Box<dyn Value + Send + Sync>>>);

impl Fields {
    pub(super) fn capture(span: &Attributes<'_>) -> Fields {
        let mut fields = Fields(span.metadata().fields().iter().map(|_| None).collect());
        span.record(&mut fields);
        fields
    }

    pub(super) fn values(&self) -> Vec<Option<&dyn Value>> {
        self.0.iter().map(|value| value.as_deref().map(|value| value as &dyn Value)).collect()
    }

    fn set(&mut self, field: &Field, value: impl Value + Send + Sync + 'static) {
        self.0[field.index()] = Some(Box::new(value));
    }
}

macro_rules! record_by_copy {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(&mut self, field: &Field, value: $type) {
            self.set(field, value);
        }
    )*};
}

impl Visit for Fields {
    record_by_copy!(record_f64: f64, record_i64: i64, record_u64: u64, record_i128: i128, record_u128: u128);
    record_by_copy!(record_bool: bool);

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value.to_owned());
    }

    fn record_bytes(&mut self, field: &Field, value: &[u8]) {
        self.set(field, Box::<[u8]>::from(value));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn Error + 'static)) {
        self.set(field, Box::<dyn Error + Send + Sync>::from(ErrorText::capture(value)));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, field::display(format!("{value:?}")));
    }
}

/// Formats like the error that it was captured from, including its sources.
struct ErrorText {
    display: String,
    debug: String,
    source: Option<Box<ErrorText>>,
}

impl ErrorText {
    fn capture(error: &dyn Error) -> ErrorText {
        let source = error.source().map(|source| Box::new(ErrorText::capture(source)));
        ErrorText { display: error.to_string(), debug: format!("{error:?}"), source }
    }
}

impl fmt::Display for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display)
    }
}

impl fmt::Debug for ErrorText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.debug)
    }
}

impl Error for ErrorText {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as &dyn Error)
    }
}
