//! Records in flight between operators.

use spilljoin_common::{MemoryPool, Result};
use spilljoin_expr::EvalError;
use spilljoin_planner::BATCH_BYTES;
use spilljoin_sort::LocalSorter;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::Record;

/// A batch of contiguous records, each with the sort prefix of its key.
#[derive(Debug, Default)]
pub(crate) struct RecordBuffer {
    pub bytes: Vec<u8>,
    end_offsets: Vec<usize>,
    /// [`NULL_PREFIX`](spilljoin_sort::NULL_PREFIX) marks a record that is known to have no match.
    pub prefixes: Vec<u64>,
}

impl RecordBuffer {
    /// Ends the record that was just appended to `bytes`.
    #[inline(always)]
    pub fn end_record(&mut self, prefix: u64) {
        self.end_record_without_prefix();
        self.prefixes.push(prefix);
    }

    /// Like [`Self::end_record`], for a caller that appends the prefixes in bulk.
    #[inline(always)]
    pub fn end_record_without_prefix(&mut self) {
        self.end_offsets.push(self.bytes.len());
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.end_offsets.len()
    }

    #[inline(always)]
    pub fn get_record(&self, index: usize) -> Record<'_> {
        Record(&self.bytes[if index == 0 { 0 } else { self.end_offsets[index - 1] }..self.end_offsets[index]])
    }

    /// Returns each record with its prefix.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let (bytes, mut start) = (&self.bytes[..], 0);
        self.prefixes.iter().zip(&self.end_offsets).map(
            #[inline(always)]
            move |(prefix, end)| (*prefix, Record(&bytes[std::mem::replace(&mut start, *end)..*end])),
        )
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.end_offsets.clear();
        self.prefixes.clear();
    }

    /// Clears the buffer, and frees it if an oversized row grew it beyond `normal_bytes`.
    pub fn reset(&mut self, normal_bytes: usize) {
        reset_buffer(&mut self.bytes, normal_bytes);
        self.clear();
    }
}

/// Clears `buffer`, and frees it if an oversized row grew it beyond `normal_bytes`.
pub(crate) fn reset_buffer(buffer: &mut Vec<u8>, normal_bytes: usize) {
    if buffer.len() > normal_bytes + BATCH_BYTES {
        *buffer = Vec::new();
    }
    buffer.clear();
}

/// A reference to one input row of an operator.
#[derive(Clone, Copy)]
pub(crate) enum RowRef<'a> {
    Record(Record<'a>),
    /// A row that was not materialized: its key and its only payload field point into the scanned batch.
    Borrowed {
        key: &'a [u8],
        payload: &'a [u8],
    },
}

impl<'a> From<Record<'a>> for RowRef<'a> {
    #[inline(always)]
    fn from(record: Record<'a>) -> Self {
        Self::Record(record)
    }
}

impl<'a> RowRef<'a> {
    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        match self {
            Self::Record(record) => record.key(),
            Self::Borrowed { key, .. } => key,
        }
    }

    #[inline(always)]
    pub fn payload_field(self, index: usize) -> &'a [u8] {
        match self {
            Self::Record(record) => record.payload_field(index),
            Self::Borrowed { payload, .. } => payload,
        }
    }

    /// Copies the row into `sorter`.
    #[inline(always)]
    pub fn push_to_sorter(self, sorter: &mut LocalSorter<'_, '_>, prefix: u64) -> Result<()> {
        match self {
            Self::Record(record) => sorter.push(prefix, record),
            Self::Borrowed { key, payload } => sorter.push_with_payload(prefix, key, payload),
        }
    }

    /// Returns the approximate size of the row as a record.
    #[inline(always)]
    pub fn size_bytes(self) -> usize {
        match self {
            Self::Record(record) => record.0.len(),
            Self::Borrowed { key, payload } => key.len().max(payload.len()),
        }
    }
}

/// The maximum size of a buffer of rows. Without it, a projection that repeats or expands a large field could exceed
/// any budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowSizeLimit(usize);

impl RowSizeLimit {
    /// Allows two input rows of the maximum size, and a normal batch.
    pub fn for_scan(env: &RuntimeEnv) -> Self {
        Self(2 * env.max_row_bytes + 8 * BATCH_BYTES)
    }

    /// Allows a third row, as a chain of joins produces. Only one thread at a time emits a row this large.
    pub fn for_join(env: &RuntimeEnv) -> Self {
        Self(Self::for_scan(env).0 + env.max_row_bytes)
    }

    #[inline(always)]
    pub fn check_size(self, bytes: usize) -> Result<(), EvalError> {
        if bytes <= self.0 { Ok(()) } else { Err(self.create_error(bytes)) }
    }

    #[cold]
    fn create_error(self, bytes: usize) -> EvalError {
        let error = MemoryPool::create_shortfall_error(bytes, self.0, "a row of the requested keys and columns");
        EvalError { column: None, error: error.remedy("raise --memory, or select less") }
    }
}
