//! External merge sort. Threads append records to slabs. If all records fit, they become a [`JoinHashTable`]; otherwise
//! each full slab is sorted and spilled as a run.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{FaultInjector, KIB, MIB, MemoryPool, Reservation, Result};
use spilljoin_types::Record;

use crate::entry::ENTRY_BYTES;
use crate::slab::{HUGE_PAGE_BYTES, IN_MEMORY_ROW_BYTES, MAX_LENGTH_PREFIX_BYTES, Slab};
use crate::{JoinHashTable, Run, RunSet, RunWriter, SortOrder, SortResult, SpillManager};

/// Per-row overhead while spilling: the row's entry, and a second one as scratch space for the radix pass.
const SPILLED_ROW_BYTES: usize = 2 * ENTRY_BYTES;
/// Larger sort buffers only add cache misses.
const MAX_SLAB_BYTES: usize = 512 * MIB;
const MAX_IN_MEMORY_SLAB_BYTES: usize = 16 * HUGE_PAGE_BYTES;
const MIN_IN_MEMORY_SLAB_BYTES: usize = 256 * KIB;
/// Before spilling, a thread's quota is divided into this many slabs, within the two limits above.
const SLABS_PER_THREAD: usize = 16;
/// A record buffer that grows beyond this size is freed after use.
const MAX_RETAINED_RECORD_BYTES: usize = 64 * KIB;
/// Above this many runs, the smallest are merged immediately, so that run metadata stays bounded at any table size.
const MAX_RUN_COUNT: usize = 1024;

/// The shared state of an external sort, which one [`LocalSorter`] per thread fills.
pub struct ExternalSorter<'a> {
    spill: &'a SpillManager,
    order: SortOrder,
    partition_count: usize,
    thread_count: usize,
    first_slab_bytes: usize,
    /// Limits the total size of the slabs to this sorter's memory. They are also reserved in the job's pool.
    quota: MemoryPool,
    is_spilling: AtomicBool,
    finished_slabs: Mutex<Vec<Slab>>,
    runs: Mutex<Vec<Run>>,
    quota_reservations: Mutex<Vec<Reservation>>,
}

impl<'a> ExternalSorter<'a> {
    /// Creates a sorter whose records may use `memory_bytes` across `thread_count` threads. Each thread also needs the
    /// memory of one [`RunWriter`].
    pub fn new(
        spill: &'a SpillManager,
        order: SortOrder,
        partition_count: usize,
        thread_count: usize,
        memory_bytes: usize,
    ) -> Self {
        let quota = MemoryPool::new(memory_bytes.max(thread_count * ENTRY_BYTES), FaultInjector::default());
        Self {
            spill,
            order,
            partition_count,
            thread_count,
            first_slab_bytes: MIB,
            quota,
            is_spilling: AtomicBool::new(false),
            finished_slabs: Mutex::default(),
            runs: Mutex::default(),
            quota_reservations: Mutex::default(),
        }
    }

    /// Returns the memory of an in-memory table of `row_count` records that total `record_bytes`.
    pub fn estimate_table_bytes(row_count: u64, record_bytes: u64) -> u64 {
        record_bytes + row_count * (1 + IN_MEMORY_ROW_BYTES as u64)
    }

    /// Returns the memory that describes one partition in all runs of a sorter that spills `run_count` times.
    pub fn estimate_partition_bytes(run_count: u64) -> u64 {
        run_count.min(MAX_RUN_COUNT as u64) * 3 * size_of::<u64>() as u64
    }

    /// Uses full-size slabs from the start, so that a large input gets huge pages for its first records too.
    #[must_use]
    pub fn with_huge_pages(self) -> Self {
        Self { first_slab_bytes: usize::MAX, ..self }
    }

    /// Returns the most memory that the threads' last slabs can leave unused when the sorter starts to spill.
    pub fn get_max_unused_bytes(&self) -> usize {
        self.thread_count * self.get_in_memory_slab_bytes()
    }

    /// Switches to spilling, whether or not the records fit in memory.
    pub fn start_spilling(&self) {
        self.is_spilling.store(true, Relaxed);
    }

    /// Returns whether the result will be a set of runs.
    pub fn is_spilling(&self) -> bool {
        self.is_spilling.load(Relaxed)
    }

    /// Returns the sort order.
    pub fn order(&self) -> SortOrder {
        self.order
    }

    /// Returns whether [`Self::create_local_sorters`] has been called.
    pub fn has_local_sorters(&self) -> bool {
        self.quota.peak_bytes() > 0
    }

    /// Creates one sorter per thread. They are created together, so that each is guaranteed one slab.
    pub fn create_local_sorters(&self) -> Result<Vec<LocalSorter<'_, 'a>>> {
        (0..self.thread_count).map(|_| self.create_local_sorter()).collect()
    }

    fn create_local_sorter(&self) -> Result<LocalSorter<'_, 'a>> {
        let row_overhead_bytes = if self.is_spilling() { SPILLED_ROW_BYTES } else { IN_MEMORY_ROW_BYTES };
        let bytes = if self.is_spilling() {
            self.get_thread_quota()
        } else {
            self.get_in_memory_slab_bytes().min(self.first_slab_bytes)
        };
        let quota_reservation = self.quota.reserve(bytes, "sorting")?;
        let slab = Slab::new(self.spill.env.memory_pool.reserve(bytes, "sorting")?)?;
        Ok(LocalSorter {
            sorter: self,
            slab,
            full_slabs: Vec::new(),
            quota_reservation,
            row_overhead_bytes,
            record: Vec::new(),
        })
    }

    fn get_thread_quota(&self) -> usize {
        round_slab_bytes((self.quota.limit_bytes() / self.thread_count).min(MAX_SLAB_BYTES))
    }

    fn get_in_memory_slab_bytes(&self) -> usize {
        let thread_quota = self.get_thread_quota();
        let bytes = (thread_quota / SLABS_PER_THREAD).max(thread_quota.min(MIN_IN_MEMORY_SLAB_BYTES));
        round_slab_bytes(bytes.min(MAX_IN_MEMORY_SLAB_BYTES))
    }

    /// Doubles a thread's `allocated_bytes` while the quota has ample space. Few large slabs are better, because the
    /// last huge page of each is split when the table is built.
    fn get_next_slab_bytes(&self, allocated_bytes: usize) -> usize {
        let max_bytes = self.quota.available_bytes() / (2 * self.thread_count);
        round_slab_bytes(allocated_bytes.min(max_bytes).min(MAX_IN_MEMORY_SLAB_BYTES))
            .max(self.get_in_memory_slab_bytes())
    }

    fn write_run(&self, slab: &mut Slab) -> Result<()> {
        if slab.row_count > 0 {
            let mut writer = RunWriter::new(self.spill, self.partition_count)?;
            slab.drain_sorted(self.order, |prefix, record| writer.push(prefix, record))?;
            let run = writer.finish()?;
            self.runs.lock().push(run);
        }
        Ok(())
    }

    fn create_run_set(&self, runs: Vec<Run>) -> RunSet<'a> {
        RunSet { runs, order: self.order, partition_count: self.partition_count, spill_manager: self.spill }
    }

    /// Completes the sort, after every local sorter has finished.
    pub fn finish(self) -> Result<SortResult<'a>> {
        self.finish_table(None)
    }

    /// Like [`Self::finish`], but a table in memory may change to an integer order, which its probes must then use.
    pub fn finish_with_integer_keys(self) -> Result<SortResult<'a>> {
        let slab_bytes: usize = self.finished_slabs.lock().iter().map(Slab::capacity).sum();
        let spare_bytes = self.quota.limit_bytes().saturating_sub(slab_bytes);
        self.finish_table(Some(spare_bytes))
    }

    fn finish_table(mut self, integer_spare_bytes: Option<usize>) -> Result<SortResult<'a>> {
        if !self.is_spilling() {
            let slabs = std::mem::take(self.finished_slabs.get_mut());
            match JoinHashTable::build(slabs, self.order, integer_spare_bytes, self.thread_count, &self.spill.env)? {
                Ok(table) => return Ok(SortResult::InMemory(table)),
                Err(slabs) => *self.finished_slabs.get_mut() = slabs,
            }
        }
        self.finish_as_runs().map(SortResult::Spilled)
    }

    /// Like [`Self::finish`], but always spills the records.
    pub fn finish_as_runs(mut self) -> Result<RunSet<'a>> {
        std::mem::take(self.finished_slabs.get_mut()).into_iter().try_for_each(|mut slab| self.write_run(&mut slab))?;
        let runs = std::mem::take(self.runs.get_mut());
        Ok(self.create_run_set(runs))
    }
}

/// Rounds `bytes` down to whole huge pages or, for a small size, to whole entries.
fn round_slab_bytes(bytes: usize) -> usize {
    let unit = if bytes >= 2 * HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { ENTRY_BYTES };
    (bytes / unit * unit).max(ENTRY_BYTES)
}

/// The per-thread state of an [`ExternalSorter`]. It is aligned to prevent false sharing.
#[repr(align(128))]
pub struct LocalSorter<'c, 'a> {
    sorter: &'c ExternalSorter<'a>,
    slab: Slab,
    full_slabs: Vec<Slab>,
    /// The total size of this thread's slabs, reserved in the quota.
    quota_reservation: Reservation,
    /// The bytes set aside in a slab for each row.
    row_overhead_bytes: usize,
    /// A reusable buffer for encoding one record. It is empty between calls.
    record: Vec<u8>,
}

impl LocalSorter<'_, '_> {
    /// Adds `record`, whose key has `prefix` in the sort order.
    #[inline(always)]
    pub fn push(&mut self, prefix: u64, record: Record<'_>) -> Result<()> {
        if self.slab.push(prefix, [record.0], self.row_overhead_bytes) {
            Ok(())
        } else {
            self.push_after_overflow(prefix, record.0)
        }
    }

    /// Adds the record of `key` and one `payload` field.
    #[inline(always)]
    pub fn push_with_payload(&mut self, prefix: u64, key: &[u8], payload: &[u8]) -> Result<()> {
        let embedded_header = Record::get_embedded_key_header(key, payload, payload.len());
        let is_pushed = match (embedded_header, Record::get_separate_key_headers(key, payload)) {
            (Some(header), _) => self.slab.push(prefix, [&header, payload], self.row_overhead_bytes),
            (_, Some((key_header, payload_header))) => {
                self.slab.push(prefix, [&key_header, key, &payload_header, payload], self.row_overhead_bytes)
            }
            _ => false,
        };
        if is_pushed { Ok(()) } else { self.encode_and_push(prefix, key, payload) }
    }

    #[inline(never)]
    fn encode_and_push(&mut self, prefix: u64, key: &[u8], payload: &[u8]) -> Result<()> {
        let mut record = std::mem::take(&mut self.record);
        Record::begin_with_payload(key, payload, &mut record);
        self.push(prefix, Record(&record))?;
        if record.len() <= MAX_RETAINED_RECORD_BYTES {
            record.clear();
            self.record = record;
        }
        Ok(())
    }

    /// Adds a slab or spills, and retries. A record that is larger than an empty slab becomes a run of its own.
    #[cold]
    fn push_after_overflow(&mut self, prefix: u64, record: &[u8]) -> Result<()> {
        let sorter = self.sorter;
        let required_bytes =
            (record.len() + MAX_LENGTH_PREFIX_BYTES + IN_MEMORY_ROW_BYTES).next_multiple_of(ENTRY_BYTES);
        if sorter.is_spilling()
            || !self.try_add_slab(sorter.get_next_slab_bytes(self.quota_reservation.bytes()).max(required_bytes))?
        {
            sorter.start_spilling();
            self.spill_slabs()?;
            self.grow_spill_slab()?;
        }
        if !self.slab.push(prefix, [record], self.row_overhead_bytes) {
            let mut writer = RunWriter::new(sorter.spill, sorter.partition_count)?;
            writer.push(prefix, record)?;
            let run = writer.finish()?;
            sorter.runs.lock().push(run);
        }
        Ok(())
    }

    fn try_add_slab(&mut self, bytes: usize) -> Result<bool> {
        let reserved = self.sorter.spill.env.memory_pool.try_reserve(bytes);
        let Some(reservation) =
            reserved.filter(|_| self.quota_reservation.grow_to(self.quota_reservation.bytes() + bytes, "").is_ok())
        else {
            return Ok(false);
        };
        self.full_slabs.push(std::mem::replace(&mut self.slab, Slab::new(reservation)?));
        Ok(true)
    }

    fn spill_slabs(&mut self) -> Result<()> {
        self.full_slabs.drain(..).try_for_each(|mut slab| self.sorter.write_run(&mut slab))?;
        self.quota_reservation.shrink_to(self.slab.capacity());
        self.sorter.write_run(&mut self.slab)
    }

    /// Replaces the empty slab with one of the thread's full quota, once other threads have released enough. Between
    /// the two allocations, that memory is used to merge runs if there are more than [`MAX_RUN_COUNT`].
    fn grow_spill_slab(&mut self) -> Result<()> {
        let (sorter, memory_pool) = (self.sorter, &self.sorter.spill.env.memory_pool);
        self.row_overhead_bytes = SPILLED_ROW_BYTES;
        let excess_runs = {
            let mut runs = sorter.runs.lock();
            runs.sort_by_key(|run| std::cmp::Reverse(run.row_count));
            let retained_count = if runs.len() > MAX_RUN_COUNT { MAX_RUN_COUNT * 3 / 4 } else { runs.len() };
            runs.split_off(retained_count)
        };
        let _ = self.quota_reservation.grow_to(sorter.get_thread_quota(), "");
        let bytes = self.quota_reservation.bytes();
        if bytes > self.slab.capacity() || !excess_runs.is_empty() {
            self.slab = Slab::new(memory_pool.reserve(ENTRY_BYTES, "sorting")?)?;
            let mut excess_runs = sorter.create_run_set(excess_runs);
            excess_runs.reduce_run_count(excess_runs.get_merger_bytes() / 8, bytes, 1)?;
            sorter.runs.lock().append(&mut excess_runs.runs);
            self.slab = Slab::new(memory_pool.reserve(bytes, "sorting")?)?;
        }
        Ok(())
    }

    /// Spills the remaining records, or moves them to the [`ExternalSorter`].
    pub fn finish(mut self) -> Result<()> {
        if self.sorter.is_spilling() {
            return self.spill_slabs();
        }
        self.sorter.finished_slabs.lock().extend(self.full_slabs.into_iter().chain([self.slab]));
        self.sorter.quota_reservations.lock().push(self.quota_reservation);
        Ok(())
    }
}
