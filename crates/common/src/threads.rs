//! Fork-join parallelism on scoped threads, with the workers' errors reduced to one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{CancellationToken, Error, ErrorKind, MIB, Result};

/// The virtual size of a worker's stack. Little of it becomes resident.
pub const STACK_BYTES: usize = 2 * MIB;

/// Returns the number of threads that this process can run in parallel.
pub fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Calls `work` once for each of `states`, each on its own thread. The first runs on the calling thread.
///
/// An error or a panic sets `cancellation`. Of several errors, the one with the lowest line number is returned.
pub fn run_parallel<S: Send>(
    states: impl IntoIterator<Item = S>,
    cancellation: &CancellationToken,
    work: impl Fn(S) -> Result<()> + Sync,
) -> Result<()> {
    let run_worker = |state| {
        let result = catch_unwind(AssertUnwindSafe(|| work(state)));
        result.unwrap_or_else(|_| Err(Error::internal("a worker panicked"))).inspect_err(|_| cancellation.cancel())
    };
    let mut states = states.into_iter();
    let first = states.next();
    let results = crossbeam::scope(|scope| {
        let spawn = |state| {
            scope.builder().stack_size(STACK_BYTES).spawn(|_| run_worker(state)).map_err(|error| {
                cancellation.cancel();
                Error::io("start a thread", &error).remedy("lower --threads")
            })
        };
        let threads: Vec<_> = states.map(spawn).collect();
        let mut results: Vec<_> = first.map(run_worker).into_iter().collect();
        results.extend(threads.into_iter().map(|thread| thread?.join().unwrap_or(Ok(()))));
        results
    });
    let errors = results.into_iter().flatten().filter_map(Result::err);
    errors.min_by_key(|error| (error.kind() == ErrorKind::Stopped, error.line())).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sequencer;

    #[test]
    fn panic_cancels_waiting_threads() {
        let (cancellation, sequencer) = (CancellationToken::default(), Sequencer::default());
        let result = run_parallel([2, 1, 0], &cancellation, |morsel_index| {
            assert_ne!(morsel_index, 0);
            sequencer.wait_for_predecessors(morsel_index, &cancellation)
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Internal);
    }
}
