//! The scalar value type.

use std::borrow::Cow;

/// A field of any format, or the result of an expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// SQL null.
    Null,
    /// True or false.
    Bool(bool),
    /// UTF-8 text, unquoted.
    Text(Cow<'a, [u8]>),
    /// An integer.
    Int(i64),
    /// Exactly `units` / 10^`scale`.
    #[allow(missing_docs, reason = "described above")]
    Decimal { units: i128, scale: u8 },
    /// A binary floating-point number.
    Float(f64),
    /// A single-precision float, which is formatted with fewer digits.
    Float32(f32),
    /// A number in its original text form, in JSON syntax.
    Numeral(&'a [u8]),
    /// Days since 1970-01-01.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    /// Nanoseconds since 1970-01-01 00:00: in UTC if `zoned`, otherwise in local time.
    #[allow(missing_docs, reason = "described above")]
    Timestamp { nanos: i128, zoned: bool },
    /// Bytes that are not text.
    Binary(&'a [u8]),
    /// Any other value: a list, a struct or an interval.
    Nested {
        /// The value as JSON.
        json: &'a [u8],
        /// A lossless encoding that the source format can write back. Empty unless the scan requested it.
        native: &'a [u8],
    },
}

impl<'a> Value<'a> {
    /// Creates a text value that borrows `bytes`.
    #[inline]
    pub fn text(bytes: &'a [u8]) -> Self {
        Self::Text(Cow::Borrowed(bytes))
    }

    /// Returns whether the value is null.
    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}
