//! The memory accounting and field ordering of one schema inference thread.

use spilljoin_common::{Reservation, Result};

/// Orders fields by first appearance: the morsel index, and a counter that increases within it.
pub(crate) type SequenceNumber = (u64, u64);

/// The reservation for one thread's observed types, and its current sequence number.
#[derive(Debug)]
pub(crate) struct InferenceContext {
    pub reservation: Reservation,
    pub sequence_number: SequenceNumber,
}

impl InferenceContext {
    pub fn charge(&mut self, bytes: usize) -> Result<()> {
        self.reservation.grow_to(self.reservation.bytes() + bytes, "the list of JSON fields")
    }

    pub fn next_sequence_number(&mut self) -> SequenceNumber {
        self.sequence_number.1 += 1;
        self.sequence_number
    }
}
