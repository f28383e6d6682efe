//! The oversized-row protocol, by which a scan reads rows much larger than [`crate::ScanRequest::batch_bytes`].
//!
//! A reader that produces an oversized batch waits until all earlier morsels are released, and then reserves four
//! times the batch's size. So a scan holds at most one such reservation. A row over the row size limit is an error.

use spilljoin_common::{Error, ErrorKind, GIB, KIB, MIB, Reservation, Result, Sequencer, Size};
use spilljoin_storage::RuntimeEnv;

/// A batch is oversized above this multiple of the requested size, and above [`MIN_THRESHOLD_BYTES`].
const THRESHOLD_FACTOR: usize = 4;
const MIN_THRESHOLD_BYTES: usize = 64 * KIB;
/// Copies of an oversized batch that its reservation covers: the reader's and its consumer's.
const RESERVED_COPIES: usize = 4;
/// Batch offsets have 32 bits, and quoting can double a row.
const MAX_ROW_BYTES: usize = GIB;
/// The memory budget as a multiple of the row size limit.
const BUDGET_PER_ROW: usize = 16;
const PURPOSE: &str = "a very large row";

/// The size of a row in bytes, as far as its reader has measured it.
#[derive(Clone, Copy, Debug)]
pub enum RowSize {
    /// The length of a complete row of text.
    Exact(usize),
    /// The length of the part of a row of text that has been read.
    Partial(usize),
    /// The memory of the values that have been decoded from a binary format.
    Decoded(usize),
}

impl RowSize {
    /// Returns the error for a row of this size that exceeds `max_row_bytes`.
    pub fn create_limit_error(self, max_row_bytes: usize) -> Error {
        let limit = Size::of(max_row_bytes);
        let (Self::Exact(bytes) | Self::Partial(bytes) | Self::Decoded(bytes)) = self;
        let size = Size::of(bytes);
        if let Self::Decoded(_) = self {
            let cause = format!("a row needs at least {size} of memory, and the budget allows a row {limit}");
            return Error::new(ErrorKind::Budget, cause).remedy("raise --memory to 16 times the largest row");
        }
        let over = if let Self::Partial(_) = self { "over " } else { "" };
        let remedy = if bytes <= MAX_ROW_BYTES {
            let budget_mib = bytes.div_ceil(MIB / BUDGET_PER_ROW);
            format!("a row may take a sixteenth of the budget: raise --memory to {over}{budget_mib}MiB")
        } else {
            "no budget allows a row of over 1 GiB: check that the file is what it should be".to_owned()
        };
        Error::new(ErrorKind::Budget, format!("the row takes {over}{size}, and a row may take {limit}")).remedy(remedy)
    }
}

/// Grants the reservations for oversized batches to the readers of one scan, in morsel order.
pub struct OversizedRowGate {
    released_morsels: Sequencer,
    env: RuntimeEnv,
}

impl OversizedRowGate {
    /// Creates the gate of one scan, whose morsels are numbered from 0.
    pub fn new(env: &RuntimeEnv) -> Self {
        Self { released_morsels: Sequencer::default(), env: env.clone() }
    }

    /// Returns the size of the largest batch that needs no reservation, in a scan that requests `batch_bytes`.
    pub fn get_threshold_bytes(batch_bytes: usize) -> usize {
        batch_bytes.saturating_mul(THRESHOLD_FACTOR).max(MIN_THRESHOLD_BYTES)
    }

    /// Returns the row size limit of a scan in `env`.
    pub fn get_max_row_bytes(env: &RuntimeEnv) -> usize {
        env.max_row_bytes.min(MAX_ROW_BYTES)
    }

    /// Fails if `size` exceeds the row size limit.
    pub fn check_row_size(&self, size: RowSize) -> Result<()> {
        let (RowSize::Exact(bytes) | RowSize::Partial(bytes) | RowSize::Decoded(bytes)) = size;
        let max_row_bytes = Self::get_max_row_bytes(&self.env);
        if bytes > max_row_bytes { Err(size.create_limit_error(max_row_bytes)) } else { Ok(()) }
    }

    /// Waits for the morsels before `morsel_index`, then creates or grows `reservation` for a batch of `batch_bytes`.
    pub fn reserve(&self, morsel_index: u64, batch_bytes: usize, reservation: &mut Option<Reservation>) -> Result<()> {
        self.wait_for_earlier_morsels(morsel_index)?;
        let bytes = RESERVED_COPIES * batch_bytes;
        match reservation {
            Some(reservation) => reservation.grow_to(bytes, PURPOSE)?,
            None => *reservation = Some(self.env.memory_pool.reserve(bytes, PURPOSE)?),
        }
        Ok(())
    }

    /// Blocks until every morsel before `morsel_index` is released. Fails if the job is cancelled.
    pub fn wait_for_earlier_morsels(&self, morsel_index: u64) -> Result<()> {
        self.released_morsels.wait_for_predecessors(morsel_index, &self.env.cancellation)
    }

    /// Records that the reader of `morsel_index` has finished with it. Call it for every morsel, also after an error.
    pub fn release_morsel(&self, morsel_index: u64) {
        self.released_morsels.mark_finished(morsel_index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threshold_is_four_batches_and_at_least_64_kib() {
        assert_eq!([1, MIB, usize::MAX].map(OversizedRowGate::get_threshold_bytes), [64 * KIB, 4 * MIB, usize::MAX]);
    }

    #[test]
    fn reservation_grows_to_four_times_the_batch() {
        let gate = OversizedRowGate::new(&RuntimeEnv::with_memory(16 * MIB));
        let mut reservation = None;
        gate.reserve(0, MIB / 2, &mut reservation).unwrap();
        gate.reserve(0, MIB, &mut reservation).unwrap();
        assert_eq!(gate.reserve(0, 5 * MIB, &mut reservation).unwrap_err().kind(), ErrorKind::Budget);
        assert_eq!(reservation.unwrap().bytes(), 4 * MIB);
    }

    #[test]
    fn reservation_requires_every_earlier_morsel_to_be_released() {
        let env = RuntimeEnv::with_memory(16 * MIB);
        let gate = OversizedRowGate::new(&env);
        // After cancellation, a call that would block fails instead.
        env.cancellation.cancel();
        gate.release_morsel(1);
        assert_eq!(gate.reserve(2, MIB, &mut None).unwrap_err().kind(), ErrorKind::Stopped);
        gate.release_morsel(0);
        gate.reserve(2, MIB, &mut None).unwrap();
    }

    #[test]
    fn row_one_byte_over_the_limit_is_rejected() {
        let gate = OversizedRowGate::new(&RuntimeEnv::with_memory(16 * MIB));
        gate.check_row_size(RowSize::Exact(MIB)).unwrap();
        let message = gate.check_row_size(RowSize::Exact(MIB + 1)).unwrap_err().to_string();
        assert!(message.contains("raise --memory to 17MiB"), "{message}");
    }
}
