//! Tracks the size of the batch being built, and applies the oversized-row protocol to it.

use std::sync::Arc;

use spilljoin_common::{Reservation, Result};
use spilljoin_types::{OversizedRowGate, RowSize};

/// The memory accounting of one reader's current batch.
pub struct BatchMemory {
    /// Size of the largest batch that needs no reservation.
    pub threshold_bytes: usize,
    /// Offset of the current row in the batch.
    pub row_start: usize,
    pub morsel_index: u64,
    /// Size up to which the batch may grow without a further reservation.
    allowed_bytes: usize,
    gate: Arc<OversizedRowGate>,
    reservation: Option<Reservation>,
}

impl BatchMemory {
    pub fn new(batch_bytes: usize, gate: Arc<OversizedRowGate>) -> Self {
        let threshold_bytes = OversizedRowGate::get_threshold_bytes(batch_bytes);
        Self { threshold_bytes, row_start: 0, morsel_index: 0, allowed_bytes: threshold_bytes, gate, reservation: None }
    }

    /// Permits the batch to grow to `bytes`, with a reservation if that makes it oversized.
    #[inline]
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if bytes <= self.allowed_bytes { Ok(()) } else { self.reserve(bytes) }
    }

    #[cold]
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.gate.check_row_size(RowSize::Decoded(bytes - self.row_start))?;
        self.gate.reserve(self.morsel_index, bytes, &mut self.reservation)?;
        self.allowed_bytes = bytes;
        Ok(())
    }

    pub fn has_reservation(&self) -> bool {
        self.reservation.is_some()
    }

    pub fn release(&mut self) {
        self.reservation = None;
        self.allowed_bytes = self.threshold_bytes;
    }
}
