//! Memory accounting. Callers reserve bytes before they allocate, and reservations never exceed the limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, ErrorKind, FaultInjector, Operation, Result, Size};

/// A byte limit shared by [`Reservation`]s. Clones share the pool.
#[derive(Clone, Debug)]
pub struct MemoryPool(Arc<PoolState>);

#[derive(Debug)]
struct PoolState {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    peak_bytes: AtomicUsize,
    faults: FaultInjector,
    /// For a child pool, its reservation in the parent pool.
    _parent_reservation: Option<Reservation>,
}

/// Bytes reserved in a [`MemoryPool`], which are released on drop.
#[derive(Debug)]
#[must_use = "dropping a reservation releases its bytes"]
pub struct Reservation {
    pool: MemoryPool,
    bytes: usize,
}

impl MemoryPool {
    /// Creates a pool of `limit_bytes`.
    pub fn new(limit_bytes: usize, faults: FaultInjector) -> Self {
        Self::with_parent_reservation(limit_bytes, faults, None)
    }

    fn with_parent_reservation(
        limit_bytes: usize,
        faults: FaultInjector,
        parent_reservation: Option<Reservation>,
    ) -> Self {
        Self(Arc::new(PoolState {
            limit_bytes,
            used_bytes: 0.into(),
            peak_bytes: 0.into(),
            faults,
            _parent_reservation: parent_reservation,
        }))
    }

    /// Reserves `bytes` as a separate pool. They are released when the child pool and all its reservations are dropped.
    pub fn create_child_pool(&self, bytes: usize, purpose: &str) -> Result<MemoryPool> {
        Ok(Self::with_parent_reservation(bytes, self.0.faults.clone(), Some(self.reserve(bytes, purpose)?)))
    }

    /// Reserves `bytes`, or returns `None` if they are not available.
    pub fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        if self.0.faults.should_fail(Operation::Reserve) {
            return None;
        }
        let add = |used_bytes: usize| used_bytes.checked_add(bytes).filter(|total| *total <= self.0.limit_bytes);
        let previous_bytes = self.0.used_bytes.try_update(Relaxed, Relaxed, add).ok()?;
        self.0.peak_bytes.fetch_max(previous_bytes + bytes, Relaxed);
        Some(Reservation { pool: self.clone(), bytes })
    }

    /// Reserves `bytes`, or returns an error with the required size. `purpose` is the subject of "… needs 3 MiB".
    pub fn reserve(&self, bytes: usize, purpose: &str) -> Result<Reservation> {
        self.try_reserve(bytes).ok_or_else(|| Self::create_shortfall_error(bytes, self.available_bytes(), purpose))
    }

    /// Returns the error for a `purpose` that needs `bytes` when only `free` are available. If both sizes round to the
    /// same text, they are printed in bytes.
    pub fn create_shortfall_error(bytes: usize, free: usize, purpose: &str) -> Error {
        let rounded = [bytes, free].map(|size| Size::of(size).to_string());
        let is_ambiguous = rounded[0].replace(".0 ", " ") == rounded[1].replace(".0 ", " ");
        let [needed, free] = if is_ambiguous { [bytes, free].map(|size| format!("{size} B")) } else { rounded };
        Error::new(ErrorKind::Budget, format!("{purpose} needs {needed} of memory, and the budget has {free} for it"))
            .remedy("raise --memory")
    }

    /// Returns the size of the pool.
    pub fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    /// Returns the number of bytes that are not reserved.
    pub fn available_bytes(&self) -> usize {
        self.0.limit_bytes - self.0.used_bytes.load(Relaxed)
    }

    /// Returns the largest number of bytes that were reserved at one time.
    pub fn peak_bytes(&self) -> usize {
        self.0.peak_bytes.load(Relaxed)
    }
}

impl Reservation {
    /// Returns the reserved size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to at least `bytes`, or fails as [`MemoryPool::reserve`] does.
    pub fn grow_to(&mut self, bytes: usize, purpose: &str) -> Result<()> {
        if bytes > self.bytes {
            let increment = self.pool.try_reserve(bytes - self.bytes);
            let create_error =
                || MemoryPool::create_shortfall_error(bytes, self.bytes + self.pool.available_bytes(), purpose);
            self.bytes += std::mem::take(&mut increment.ok_or_else(create_error)?.bytes);
        }
        Ok(())
    }

    /// Releases all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let excess = self.bytes.saturating_sub(bytes);
        self.pool.0.used_bytes.fetch_sub(excess, Relaxed);
        self.bytes -= excess;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_stay_within_the_limit_and_are_released_on_drop() {
        let pool = MemoryPool::new(100, FaultInjector::default());
        let mut reservation = pool.reserve(60, "a table").unwrap();
        assert!(pool.try_reserve(41).is_none());
        assert!(reservation.grow_to(101, "a table").unwrap_err().to_string().starts_with("a table needs 101 B"));
        reservation.grow_to(100, "a table").unwrap();
        drop(reservation);
        assert_eq!((pool.available_bytes(), pool.peak_bytes()), (100, 100));
    }

    #[test]
    fn shortfall_error_prints_two_distinct_sizes() {
        for (bytes, free, expected) in [
            (5_350_000, 5_340_000, "needs 5350000 B of memory, and the budget has 5340000 B"),
            (5_242_881, 5_242_880, "needs 5242881 B of memory, and the budget has 5242880 B"),
            (5_350_000, 5_242_880, "needs 5.1 MiB of memory, and the budget has 5 MiB"),
        ] {
            let message = MemoryPool::create_shortfall_error(bytes, free, "a row").to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn child_pool_is_released_with_its_last_reservation() {
        let pool = MemoryPool::new(100, FaultInjector::default());
        let reservation = pool.create_child_pool(70, "sorting").unwrap().reserve(1, "a row").unwrap();
        assert_eq!(pool.available_bytes(), 30);
        drop(reservation);
        assert_eq!(pool.available_bytes(), 100);
    }
}
