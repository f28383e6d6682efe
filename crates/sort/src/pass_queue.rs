//! A monotone priority queue on disk: it holds each record until a later pass of a sweep.
//!
//! It is a radix heap. A record for a distant pass waits in the bucket of an aligned range of passes, and is put back
//! when that range begins. So few buckets are in use at once, and a record moves a logarithmic number of times.
//! Runs are small, and freeing each would cost more than writing it, so the disk space is held until the job ends.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Result, append_slices};
use spilljoin_storage::TempFile;
use spilljoin_types::{
    Record, begin_length_prefixed, end_length_prefixed, push_length_prefixed, split_length_prefixed,
};

use crate::{Cursor, END_PREFIX, KeyOrder, Run, RunCursor, RunWriter, SpillManager};

const RADIX_BITS: u32 = 4;
/// The bytes for each buffered record in [`LocalPassQueue::entries`], which may have twice the capacity that it needs.
const ENTRY_BYTES: usize = 2 * size_of::<u64>();

/// A record with the pass that it waits for, and the caller's state.
#[derive(Clone, Copy)]
pub struct QueuedRecord<'a> {
    /// The index of the pass.
    pub pass: u32,
    /// Any short bytes.
    pub state: &'a [u8],
    /// The record.
    pub record: Record<'a>,
}

/// The shared state of the queue.
pub struct PassQueue<'a> {
    spill: &'a SpillManager,
    /// By the pass at which a bucket is read, and the thread that wrote it: its last run. Each run begins with the location
    /// of the one before, so the memory does not grow with their number.
    last_runs: Mutex<BTreeMap<(u32, usize), Run>>,
    /// The files that those locations refer to by index.
    files: Mutex<Vec<Arc<TempFile>>>,
}

impl<'a> PassQueue<'a> {
    /// Creates an empty queue.
    pub fn new(spill: &'a SpillManager) -> Self {
        Self { spill, last_runs: Mutex::default(), files: Mutex::default() }
    }

    /// Creates the writer of the thread at `thread_index` during `pass`. It buffers `buffer_bytes`, which the caller
    /// reserves, with the memory of one [`RunWriter`].
    pub fn create_local_queue(&self, pass: u32, thread_index: usize, buffer_bytes: usize) -> LocalPassQueue<'_> {
        LocalPassQueue { queue: self, pass, thread_index, buffer_bytes, bytes: Vec::new(), entries: Vec::new() }
    }

    /// Returns an upper bound on the length of the records that `pass` reads; `None` if there are none.
    pub fn get_max_record_bytes(&self, pass: u32) -> Option<usize> {
        self.last_runs.lock().range((pass, 0)..(pass + 1, 0)).map(|(_, run)| run.max_record_bytes).max()
    }

    /// Removes some of the records for `pass`, with some for later ones, and calls `visit` on them. Returns false if none
    /// was left. Any number of threads may call it.
    pub fn visit_next_run(&self, pass: u32, mut visit: impl FnMut(QueuedRecord<'_>) -> Result<()>) -> Result<bool> {
        let mut last_runs = self.last_runs.lock();
        let Some((key, run)) = last_runs.extract_if((pass, 0)..(pass + 1, 0), |_, _| true).next() else {
            return Ok(false);
        };
        let mut cursor = run.create_cursor(KeyOrder::ConstantHash, self.spill)?;
        last_runs.extend(self.decode_location(cursor.record().key(), run.max_record_bytes).map(|run| (key, run)));
        drop(last_runs);
        let (mut header, advance) =
            (Vec::new(), |cursor: &mut RunCursor<'_>| cursor.advance().map(|()| cursor.prefix()));
        while advance(&mut cursor)? != END_PREFIX {
            header.clear();
            append_slices(&mut header, [cursor.record().key()]);
            advance(&mut cursor)?;
            let (pass, state) =
                header.split_first_chunk().map_or((0, &[][..]), |(pass, state)| (u32::from_le_bytes(*pass), state));
            visit(QueuedRecord { pass, state, record: cursor.record() })?;
        }
        Ok(true)
    }

    fn encode_location(&self, run: &Run) -> Vec<u8> {
        let (mut files, (file, extent)) = (self.files.lock(), run.get_extent());
        let index = files.iter().position(|known| Arc::ptr_eq(known, file)).unwrap_or_else(|| {
            files.push(file.clone());
            files.len() - 1
        });
        [index as u64, extent.start, extent.end].map(u64::to_le_bytes).concat()
    }

    fn decode_location(&self, bytes: &[u8], max_record_bytes: usize) -> Option<Run> {
        let [index, start, end] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Run::from_extent(self.files.lock()[index as usize].clone(), start..end, max_record_bytes))
    }
}

/// One thread's writer to a [`PassQueue`].
pub struct LocalPassQueue<'a> {
    queue: &'a PassQueue<'a>,
    pass: u32,
    thread_index: usize,
    buffer_bytes: usize,
    /// For each record, a length-prefixed header record with its pass and state, and then itself with a length prefix.
    bytes: Vec<u8>,
    /// For each record, its bucket in the upper half, and its offset in `bytes` in the lower.
    entries: Vec<u64>,
}

impl LocalPassQueue<'_> {
    /// Adds a record for a pass after the current one.
    #[inline(always)]
    pub fn push(&mut self, QueuedRecord { pass, state, record }: QueuedRecord<'_>) -> Result<()> {
        let range_bits = (pass ^ self.pass).ilog2() / RADIX_BITS * RADIX_BITS;
        let bucket = pass >> range_bits << range_bits;
        if self.bytes.len() + (self.entries.len() + 1) * ENTRY_BYTES + record.0.len() + state.len()
            > self.bytes.capacity()
        {
            self.flush()?;
            self.bytes.reserve_exact(self.buffer_bytes);
        }
        let start = self.bytes.len();
        let header_start = begin_length_prefixed(&mut self.bytes);
        let key_start = Record::begin_key(&mut self.bytes);
        append_slices(&mut self.bytes, [&pass.to_le_bytes(), state]);
        end_length_prefixed(key_start, &mut self.bytes);
        end_length_prefixed(header_start, &mut self.bytes);
        if record.0.len() > self.buffer_bytes {
            let header = self.bytes.split_off(start);
            return self.write_run(bucket, [split_length_prefixed(&header).0, record.0].into_iter());
        }
        push_length_prefixed(record.0, &mut self.bytes);
        self.entries.push(u64::from(bucket) << 32 | start as u64);
        Ok(())
    }

    /// Writes the buffered records, as one run for each bucket.
    #[inline(never)]
    pub fn flush(&mut self) -> Result<()> {
        self.entries.sort_unstable_by_key(|entry| entry >> 32);
        for entries in self.entries.chunk_by(|a, b| a >> 32 == b >> 32) {
            let records = entries.iter().flat_map(|entry| {
                let (header, rest) = split_length_prefixed(&self.bytes[*entry as u32 as usize..]);
                [header, split_length_prefixed(rest).0]
            });
            self.write_run((entries[0] >> 32) as u32, records)?;
        }
        self.bytes.clear();
        self.entries.clear();
        Ok(())
    }

    fn write_run<'r>(&self, bucket: u32, mut records: impl Iterator<Item = &'r [u8]>) -> Result<()> {
        let (spill, key) = (self.queue.spill, (bucket, self.thread_index));
        let previous = self.queue.last_runs.lock().remove(&key);
        let mut link = Vec::new();
        Record::begin(&previous.as_ref().map_or_default(|run| self.queue.encode_location(run)), &mut link);
        let mut writer = RunWriter::new(spill, 1)?;
        writer.push(0, &link)?;
        records.try_for_each(|record| writer.push(0, record))?;
        let mut run = writer.finish()?;
        run.max_record_bytes = run.max_record_bytes.max(previous.map_or(0, |run| run.max_record_bytes));
        self.queue.last_runs.lock().insert(key, run);
        Ok(())
    }
}
