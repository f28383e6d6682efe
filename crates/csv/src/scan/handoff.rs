//! The state that the reader of one chunk passes to the reader of the next.

use spilljoin_common::{Error, ErrorKind, GIB, Reservation};
use spilljoin_types::ScanPosition;

use super::syntax::RowState;

/// The position up to which a file's row boundaries are verified.
pub(super) struct Handoff {
    /// The start of the next row.
    pub next_row: ScanPosition,
    /// The prefix of that row that lies in earlier chunks.
    pub partial_row: SpanningRow,
}

/// A row that spans chunks.
#[derive(Default)]
pub(super) struct SpanningRow {
    /// Empty once the row exceeds the row size limit, after which only `len` is tracked.
    pub bytes: Vec<u8>,
    pub len: usize,
    /// The parser state after `len` bytes.
    pub state: RowState,
    /// Present for an oversized row.
    pub reservation: Option<Reservation>,
    /// The error from growing `reservation`, after which only `len` is tracked.
    pub reservation_error: Option<Error>,
}

impl SpanningRow {
    /// Returns whether the row exceeds `limit` by so much that the scan stops measuring its exact size.
    pub fn exceeds_measuring_limit(&self, limit: usize) -> bool {
        self.len > (16 * limit).min(limit + GIB).max(GIB / 64)
    }
}

/// Returns the error for morsels that cannot be read because the reader of an earlier one was dropped.
pub(super) fn create_abandoned_error() -> Error {
    Error::new(ErrorKind::Stopped, "the scan was abandoned")
}
