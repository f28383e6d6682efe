//! Implicit type coercion: the type in which two values are compared. Keys and comparisons both follow this rule.

use std::sync::Arc;

use spilljoin_types::{DataType, DeclaredType};

use crate::Expr;
use crate::cast::{CastTarget, ZonePolicy};
use crate::float::Precision;

pub(crate) const ORDER_REMEDY: &str =
    "say how they compare, by writing one as number(…), date(…), timestamp(…) or text(…): as text, 9 > 10";

/// Returns the implicit conversion of text that is compared with a value of `data_type`.
pub(crate) fn get_implicit_cast(data_type: &DataType) -> Option<CastTarget> {
    ComparisonType::from_data_type(data_type).get_text_conversion()
}

/// The type in which values are compared. Text is parsed as the type of the typed value that it is compared with.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ComparisonType {
    /// Compared as text: strings, and in keys also bytes and values of mixed types.
    Text,
    Boolean,
    /// Integers and decimals of any length.
    Exact,
    Float(Precision),
    /// An unzoned timestamp whose midnights are encoded as dates.
    Date,
    Timestamp(ZonePolicy),
    Time,
}

impl ComparisonType {
    /// Returns the type of values of `data_type`. Floats are taken to have double precision.
    pub fn from_data_type(data_type: &DataType) -> Self {
        match data_type {
            DataType::Bool => Self::Boolean,
            DataType::Int | DataType::Decimal { .. } | DataType::Number => Self::Exact,
            DataType::Float => Self::Float(Precision::Double),
            DataType::Date => Self::Date,
            DataType::Timestamp { zoned } => Self::Timestamp(ZonePolicy::Only(*zoned)),
            DataType::Time => Self::Time,
            _ => Self::Text,
        }
    }

    /// Returns the type of the values of `expr`. If only the data determines whether they are zoned, the first value
    /// decides.
    pub fn from_expr(expr: &Expr) -> Self {
        if expr.has_unresolved_zone() {
            Self::Timestamp(ZonePolicy::Inferred(Arc::default()))
        } else if expr.get_declared_type() == Some(DeclaredType::Float32) {
            Self::Float(Precision::Single)
        } else {
            Self::from_data_type(&expr.data_type)
        }
    }

    /// Returns the type in which both are compared, or `None` if they are incomparable. It prefers `self` if either is
    /// valid.
    pub fn unify(self, other: Self) -> Option<Self> {
        use ComparisonType::{Date, Exact, Float, Text, Timestamp};
        match (&self, &other) {
            (_, Text) | (Float(_), Exact) | (Float(Precision::Single), Float(_)) => Some(self),
            (Text, _) | (Exact | Float(_), Float(_)) => Some(other),
            (Date | Timestamp(_), Timestamp(ZonePolicy::Inferred(_))) => Some(self),
            (Timestamp(ZonePolicy::Inferred(_)), Date | Timestamp(_)) => Some(other),
            (Date, Timestamp(ZonePolicy::Only(false))) | (Timestamp(ZonePolicy::Only(false)), Date) => Some(self),
            _ => (self == other).then_some(self),
        }
    }

    /// Returns the conversion that parses text as this type; `None` for text itself.
    #[inline]
    pub fn get_text_conversion(&self) -> Option<CastTarget> {
        Some(match self {
            Self::Text => return None,
            Self::Boolean => CastTarget::Bool,
            Self::Exact => CastTarget::Comparable,
            Self::Float(Precision::Double) => CastTarget::Float,
            Self::Float(Precision::Single) => CastTarget::Float32 { widens_on_overflow: true },
            Self::Date => CastTarget::timestamp(false),
            Self::Timestamp(zone) => CastTarget::Timestamp(zone.clone(), None),
            Self::Time => CastTarget::Time,
        })
    }

    /// Returns the type's name as it follows "is not" in a message.
    pub fn get_description(&self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Boolean => "a boolean",
            Self::Exact | Self::Float(_) => "a number",
            Self::Date => "a date",
            Self::Timestamp(zone) => match zone.is_zoned() {
                Some(true) => "a zoned timestamp",
                Some(false) => "an unzoned timestamp",
                None => "a timestamp",
            },
            Self::Time => "a time of day",
        }
    }

    /// Returns the SQL expression that converts `operand` to this type.
    pub fn format_cast(&self, operand: &str) -> String {
        match self {
            Self::Date => format!("date({operand})"),
            _ => crate::display::format_cast(&self.get_text_conversion().unwrap_or(CastTarget::Text), operand),
        }
    }
}
