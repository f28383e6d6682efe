//! Comparison of values, and the sets that `IN` lists use.

use std::cmp::Ordering;

use foldhash::HashSet;
use spilljoin_types::Value;

use crate::decimal::Decimal;
use crate::float::{compare_floats, compare_numerals};
use crate::temporal::DateTime;
use crate::value::to_text;

/// A comparison operator. Its discriminant is the bit set of the orderings that it accepts: 1 for less, 2 for equal, 4
/// for greater.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Less = 1,
    Equal = 2,
    LessOrEqual = 3,
    Greater = 4,
    NotEqual = 5,
    GreaterOrEqual = 6,
}

impl Comparison {
    #[inline(always)]
    pub fn accepts(self, ordering: Ordering) -> bool {
        (self as u8 >> (ordering as i8 + 1)) & 1 == 1
    }

    pub fn is_ordering(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    /// Returns the operator that accepts exactly the other orderings.
    pub fn negate(self) -> Self {
        match self {
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Greater => Self::LessOrEqual,
            Self::GreaterOrEqual => Self::Less,
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
        }
    }

    /// Returns the equivalent operator for swapped operands.
    pub fn swap_operands(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }
}

/// Returns `None` if either value is null or their types are incomparable. NaN equals itself and is greater than every
/// other number.
#[inline(always)]
pub(crate) fn compare(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Some(left.cmp(right)),
        (Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
        (Value::Int(_) | Value::Decimal { .. }, Value::Int(_) | Value::Decimal { .. }) => {
            Some(Decimal::from_value(left)?.compare(Decimal::from_value(right)?))
        }
        (Value::Date(_) | Value::Timestamp { .. }, _) => {
            let (left, right) = (DateTime::from_value(left)?, DateTime::from_value(right)?);
            (left.zoned == right.zoned).then(|| left.nanos.cmp(&right.nanos))
        }
        _ => compare_other_types(left, right),
    }
}

fn compare_other_types(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        (Value::Time(left), Value::Time(right)) => Some(left.cmp(right)),
        (Value::Binary(left), Value::Binary(right)) => Some(left.cmp(right)),
        (Value::Float(_) | Value::Float32(_), _) | (_, Value::Float(_) | Value::Float32(_)) => {
            compare_floats(left, right)
        }
        _ if is_exact(left) && is_exact(right) => match (Decimal::from_value(left), Decimal::from_value(right)) {
            (Some(left), Some(right)) => Some(left.compare(right)),
            _ => Some(compare_numerals(&to_text(left.clone()), &to_text(right.clone()))),
        },
        _ => None,
    }
}

fn is_exact(value: &Value<'_>) -> bool {
    matches!(value, Value::Int(_) | Value::Decimal { .. } | Value::Numeral(_))
}

/// The literals of an `IN` list, which are all mutually comparable.
#[derive(Debug, PartialEq)]
pub(crate) struct LiteralSet {
    pub sorted: Vec<Value<'static>>,
    texts: HashSet<Box<[u8]>>,
    integers: HashSet<i64>,
}

impl LiteralSet {
    pub fn new(mut sorted: Vec<Value<'static>>) -> Self {
        sorted.sort_by(|left, right| compare(left, right).unwrap_or(Ordering::Equal));
        let (mut texts, mut integers) = (HashSet::default(), HashSet::default());
        for value in &sorted {
            match (value, Decimal::from_value(value).map(|number| number.trim_zeros().to_value())) {
                (Value::Text(text), _) => texts.extend([Box::from(&**text)]),
                (_, Some(Value::Int(number))) => integers.extend([number]),
                _ => {}
            }
        }
        Self { sorted, texts, integers }
    }

    #[inline]
    pub fn contains_text(&self, text: &[u8]) -> bool {
        self.texts.contains(text)
    }

    #[inline]
    pub fn contains(&self, value: &Value<'_>) -> bool {
        match value {
            Value::Text(text) => self.contains_text(text),
            Value::Int(number) if !self.integers.is_empty() => self.integers.contains(number),
            _ => self.sorted.binary_search_by(|member| compare(member, value).unwrap_or(Ordering::Less)).is_ok(),
        }
    }
}
