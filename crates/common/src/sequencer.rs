//! An ordering barrier: threads process morsels in parallel, and run one step of each in morsel order.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::{CancellationToken, Result};

const SPIN_COUNT: usize = 200;
const CANCELLATION_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Tracks finished morsels, numbered from 0. A morsel is ready once all earlier morsels have finished.
#[derive(Debug, Default)]
pub struct Sequencer {
    first_unfinished: AtomicU64,
    finished_out_of_order: Mutex<BTreeSet<u64>>,
    advanced: Condvar,
}

impl Sequencer {
    /// Returns whether every morsel before `morsel_index` has finished.
    pub fn is_ready(&self, morsel_index: u64) -> bool {
        self.first_unfinished.load(Ordering::Acquire) >= morsel_index
    }

    /// Blocks until `morsel_index` is ready, or `cancellation` is set: a thread that fails never finishes its morsel.
    pub fn wait_for_predecessors(&self, morsel_index: u64, cancellation: &CancellationToken) -> Result<()> {
        // Spin first: most waits are shorter than a sleep and a wake-up.
        for _ in 0..SPIN_COUNT {
            if self.is_ready(morsel_index) {
                return Ok(());
            }
            std::thread::yield_now();
        }
        let mut guard = self.finished_out_of_order.lock();
        while !self.is_ready(morsel_index) {
            cancellation.check()?;
            self.advanced.wait_for(&mut guard, CANCELLATION_CHECK_INTERVAL);
        }
        Ok(())
    }

    /// Marks `morsel_index` as finished. It does not need to be ready.
    pub fn mark_finished(&self, morsel_index: u64) {
        let mut finished = self.finished_out_of_order.lock();
        finished.insert(morsel_index);
        while finished.remove(&self.first_unfinished.load(Ordering::Acquire)) {
            self.first_unfinished.fetch_add(1, Ordering::Release);
        }
        self.advanced.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn morsel_is_ready_when_all_predecessors_have_finished() {
        let sequencer = Sequencer::default();
        sequencer.mark_finished(1);
        assert!(sequencer.is_ready(0) && !sequencer.is_ready(1));
        sequencer.mark_finished(0);
        assert!(sequencer.is_ready(2) && !sequencer.is_ready(3));
    }

    #[test]
    fn cancellation_ends_a_wait() {
        let cancellation = CancellationToken::default();
        cancellation.cancel();
        assert!(Sequencer::default().wait_for_predecessors(1, &cancellation).is_err());
    }
}
