//! The bounds in a record of a range or as-of join.

use std::cmp::Ordering;

use spilljoin_common::append_slices;
use spilljoin_types::Record;

const PREFIX_BYTES: usize = size_of::<u64>();

/// An encoded bound: a prefix, which is 0 for null, and a suffix that orders the values with that prefix. A bound
/// without a suffix is less than all others with its prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundRef<'a> {
    /// The first 8 bytes, as a big-endian integer.
    pub prefix: u64,
    /// The other bytes. Most bounds have none.
    pub suffix: &'a [u8],
}

impl<'a> BoundRef<'a> {
    /// The bound of null.
    pub const NULL: Self = Self { prefix: 0, suffix: &[] };
    /// The least bound that is not null.
    pub const MIN: Self = Self { prefix: 1, suffix: &[] };
    /// A bound above all others.
    pub const MAX: Self = Self { prefix: u64::MAX, suffix: &[] };

    /// Splits `field`, whose last `trailer_bytes` are not part of the bound.
    #[inline(always)]
    pub fn parse(field: &'a [u8], trailer_bytes: usize) -> Self {
        let Some((prefix, rest)) = field.split_first_chunk::<PREFIX_BYTES>() else { return Self::NULL };
        Self { prefix: u64::from_be_bytes(*prefix), suffix: &rest[..rest.len().saturating_sub(trailer_bytes)] }
    }

    /// Returns whether it is null.
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.prefix == Self::NULL.prefix
    }

    /// Replaces `bytes` with those that [`Self::parse`] takes.
    #[inline(always)]
    pub(crate) fn copy_to(self, bytes: &mut Vec<u8>) {
        bytes.clear();
        append_slices(bytes, [&self.prefix.to_be_bytes(), self.suffix]);
    }
}

impl Ord for BoundRef<'_> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        self.prefix.cmp(&other.prefix).then_with(|| self.suffix.cmp(other.suffix))
    }
}

impl PartialOrd for BoundRef<'_> {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The bounds of one row. It overlaps another if the start of each is at most the end of the other.
#[derive(Clone, Copy, Debug)]
pub struct Interval<'a> {
    /// The lower bound, which may be above `end`.
    pub start: BoundRef<'a>,
    /// The upper bound.
    pub end: BoundRef<'a>,
}

impl Interval<'_> {
    /// Returns whether a bound is null, so that it overlaps nothing.
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.start.is_null() || self.end.is_null()
    }

    /// Returns whether it overlaps `other`.
    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end && !self.is_null() && !other.is_null()
    }
}

/// The location of the bounds in the records of one side. They are the last payload fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundFields {
    /// The payload field of the start.
    pub start: usize,
    /// The payload field of the end: `start` for a point, and otherwise the next one. `None` if there is no end.
    pub end: Option<usize>,
    /// The number of bytes after the start that only order the records with equal starts.
    pub trailer_bytes: usize,
}

impl BoundFields {
    /// Returns the bounds of `record`. Without an end, the interval is unbounded.
    #[inline(always)]
    pub fn get_interval(self, record: Record<'_>) -> Interval<'_> {
        self.split_record(record).1
    }

    /// Returns the bytes of `record` before its bounds, and the bounds.
    #[inline(always)]
    pub(crate) fn split_record(self, record: Record<'_>) -> (&[u8], Interval<'_>) {
        let mut fields = record.payload_fields();
        for _ in 0..self.start {
            fields.next();
        }
        let head = &record.0[..record.0.len() - fields.0.len()];
        let start = BoundRef::parse(fields.next().unwrap_or_default(), self.trailer_bytes);
        let end = match self.end {
            None => BoundRef::MAX,
            Some(field) if field == self.start => start,
            Some(_) => BoundRef::parse(fields.next().unwrap_or_default(), 0),
        };
        (head, Interval { start, end })
    }
}
