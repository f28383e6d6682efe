//! A run: sorted records in a spill file, divided into partitions that can be read independently.
//!
//! A partition is a sequence of blocks whose concatenated contents are length-prefixed records. Only a record that is
//! larger than a block spans blocks, so a writer's memory does not depend on the row size.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Result, prefetch};
use spilljoin_storage::TempFile;
use spilljoin_types::{Record, push_length_prefixed};

use crate::entry::CACHE_LINE_BYTES;
use crate::order::get_prefix_partition;
use crate::slab::MAX_LENGTH_PREFIX_BYTES;
use crate::spill_manager::SpillFileLock;
use crate::{Cursor, END_PREFIX, KeyOrder, SpillManager};
use spilljoin_storage::{BLOCK_HEADER_BYTES, BlockDecoder, BlockEncoder, BlockHeader, create_corrupt_block_error};

/// The location of a run in a spill file.
#[derive(Clone, Debug)]
pub struct Run {
    file: Arc<TempFile>,
    /// Partition `p` is the byte range `bounds[p]..bounds[p + 1]`.
    bounds: Vec<u64>,
    /// For each partition, the number and the total size of its records. Empty for a run from another process.
    totals: Vec<(u64, u64)>,
    /// The number of records.
    pub row_count: u64,
    /// The length of the longest record.
    pub max_record_bytes: usize,
}

impl Run {
    /// Returns the size of `partitions` on disk.
    pub fn get_stored_bytes(&self, partitions: Range<usize>) -> u64 {
        self.bounds[partitions.end] - self.bounds[partitions.start]
    }

    /// Returns the number and the total size of the records of each of `partitions`.
    pub(crate) fn get_totals(&self, partitions: Range<usize>) -> &[(u64, u64)] {
        self.totals.get(partitions).unwrap_or_default()
    }

    /// Fills `buffer` with the encoded bytes at `offset` of `partition`, for a shuffle.
    pub fn read_encoded_bytes(&self, partition: usize, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(buffer, self.bounds[partition] + offset)
    }

    /// Creates a run of one partition from encoded bytes at `extent` of `file`. Its `row_count` is 0.
    pub fn from_extent(file: Arc<TempFile>, extent: Range<u64>, max_record_bytes: usize) -> Self {
        Self { file, bounds: vec![extent.start, extent.end], totals: Vec::new(), row_count: 0, max_record_bytes }
    }

    /// Returns its file, and its byte range in that.
    pub(crate) fn get_extent(&self) -> (&Arc<TempFile>, Range<u64>) {
        (&self.file, self.bounds[0]..self.bounds[self.bounds.len() - 1])
    }

    /// Returns the range of all its partitions.
    pub fn partitions(&self) -> Range<usize> {
        0..self.bounds.len() - 1
    }

    /// Frees the disk space of `partitions`. They must not be read again.
    pub fn release(&self, partitions: Range<usize>) {
        if self.get_stored_bytes(partitions.clone()) > 0 {
            self.file.release(self.bounds[partitions.start], self.get_stored_bytes(partitions));
        }
    }

    /// Returns the memory of one cursor on this run.
    pub fn get_cursor_bytes(&self, spill: &SpillManager) -> usize {
        let spans_blocks = self.max_record_bytes + MAX_LENGTH_PREFIX_BYTES > spill.block_bytes;
        spill.get_frame_bytes()
            + size_of::<(RunCursor<'_>, [ParsedRecord; LOOKAHEAD_RECORD_COUNT])>()
            + if spans_blocks { self.max_record_bytes } else { 0 }
    }

    /// Creates a cursor on all records, which are sorted by `key_order`.
    pub fn create_cursor<'a>(&'a self, key_order: KeyOrder, spill: &'a SpillManager) -> Result<RunCursor<'a>> {
        RunCursor::new(self, self.partitions(), key_order, Arc::default(), spill)
    }
}

/// Writes one run. Records must be pushed in sort order.
pub struct RunWriter<'a> {
    spill: &'a SpillManager,
    _file_lock: SpillFileLock<'a>,
    run: Run,
    partition_count: usize,
    block: Vec<u8>,
    encoder: BlockEncoder,
    /// Encoded frames that are not yet written.
    pending: Vec<u8>,
}

impl<'a> RunWriter<'a> {
    /// Starts a run whose prefixes are divided into `partition_count` equal ranges.
    pub fn new(spill: &'a SpillManager, partition_count: usize) -> Result<Self> {
        let (file_lock, file) = spill.lock_file()?;
        let run = Run {
            bounds: vec![file.size()],
            totals: vec![(0, 0); partition_count],
            file,
            row_count: 0,
            max_record_bytes: 0,
        };
        let block = Vec::with_capacity(spill.block_bytes);
        let pending = Vec::with_capacity(spill.get_write_buffer_bytes() + spill.get_frame_bytes());
        Ok(Self {
            spill,
            _file_lock: file_lock,
            run,
            partition_count,
            block,
            encoder: BlockEncoder::default(),
            pending,
        })
    }

    /// Adds a record.
    #[inline(always)]
    pub fn push(&mut self, prefix: u64, record: &[u8]) -> Result<()> {
        let partition = get_prefix_partition(prefix, self.partition_count);
        let (row_count, record_bytes) = &mut self.run.totals[partition];
        (*row_count, *record_bytes) = (*row_count + 1, *record_bytes + record.len() as u64);
        if partition >= self.run.bounds.len() {
            self.end_partitions_before(partition)?;
        }
        self.run.row_count += 1;
        self.run.max_record_bytes = self.run.max_record_bytes.max(record.len());
        if self.block.len() + MAX_LENGTH_PREFIX_BYTES + record.len() > self.spill.block_bytes {
            return self.push_in_new_blocks(record);
        }
        push_length_prefixed(record, &mut self.block);
        Ok(())
    }

    #[cold]
    fn push_in_new_blocks(&mut self, mut record: &[u8]) -> Result<()> {
        self.end_block()?;
        self.block.push(u8::MAX);
        self.block.extend_from_slice(&(record.len() as u32).to_le_bytes());
        loop {
            let (fragment, rest) = record.split_at(record.len().min(self.spill.block_bytes - self.block.len()));
            self.block.extend_from_slice(fragment);
            if rest.is_empty() {
                return Ok(());
            }
            self.end_block()?;
            record = rest;
        }
    }

    fn end_block(&mut self) -> Result<()> {
        self.spill.env.cancellation.check()?;
        if !self.block.is_empty() {
            self.encoder.encode(&self.block, self.spill.get_compression_level(), &mut self.pending)?;
            self.block.clear();
        }
        if self.pending.len() >= self.spill.get_write_buffer_bytes() {
            self.run.file.append(&self.pending)?;
            self.pending.clear();
        }
        Ok(())
    }

    fn end_partitions_before(&mut self, partition: usize) -> Result<()> {
        self.end_block()?;
        self.run.bounds.resize(partition + 1, self.run.file.size() + self.pending.len() as u64);
        Ok(())
    }

    /// Completes the run.
    pub fn finish(mut self) -> Result<Run> {
        self.end_partitions_before(self.partition_count)?;
        self.run.file.append(&self.pending)?;
        Ok(self.run)
    }
}

/// A cursor on a range of a run's partitions.
pub struct RunCursor<'a> {
    file: &'a TempFile,
    spill: &'a SpillManager,
    key_order: KeyOrder,
    /// The unread byte range in the file, which starts just after `next_header`.
    unread: Range<u64>,
    next_header: BlockHeader,
    decoder: Arc<Mutex<BlockDecoder>>,
    block: Vec<u8>,
    block_len: usize,
    /// The number of bytes of `block` that have been parsed.
    parsed_len: usize,
    /// The next few records. Hashing their keys as a batch keeps the hash off the critical path of the merge.
    lookahead: Vec<ParsedRecord>,
    lookahead_index: usize,
    current: ParsedRecord,
    /// The current record, if it spans blocks.
    spanning_record: Vec<u8>,
}

/// A record's prefix and its byte range in the block. The range is empty if the record spans blocks.
#[derive(Clone, Copy, Default)]
struct ParsedRecord {
    prefix: u64,
    start: u32,
    end: u32,
}

const LOOKAHEAD_RECORD_COUNT: usize = 32;
const PREFETCH_DISTANCE_BYTES: usize = 512;

impl<'a> RunCursor<'a> {
    pub(crate) fn new(
        run: &'a Run,
        partitions: Range<usize>,
        key_order: KeyOrder,
        decoder: Arc<Mutex<BlockDecoder>>,
        spill: &'a SpillManager,
    ) -> Result<Self> {
        let (file, mut unread) = (&*run.file, run.bounds[partitions.start]..run.bounds[partitions.end]);
        let mut header = [0; BLOCK_HEADER_BYTES];
        if !unread.is_empty() {
            file.read_exact_at(&mut header, unread.start)?;
            unread.start += BLOCK_HEADER_BYTES as u64;
        }

        let mut cursor = Self {
            file,
            spill,
            key_order,
            unread,
            next_header: BlockHeader::read(&header),
            decoder,
            block: vec![0; spill.get_frame_bytes()],
            block_len: 0,
            parsed_len: 0,
            lookahead: Vec::with_capacity(LOOKAHEAD_RECORD_COUNT),
            lookahead_index: 0,
            current: ParsedRecord::default(),
            spanning_record: Vec::new(),
        };
        cursor.advance()?;
        Ok(cursor)
    }

    /// Reads and decodes the next block. The same read fetches the header of the following block.
    #[cold]
    fn read_block(&mut self) -> Result<()> {
        self.spill.env.cancellation.check()?;
        let (header, unread_len) = (self.next_header, self.unread.end - self.unread.start);
        let read_len = (header.len + BLOCK_HEADER_BYTES).min(unread_len.try_into().unwrap_or(usize::MAX));
        let buffer =
            self.block.get_mut(..read_len).filter(|_| header.len <= read_len).ok_or_else(create_corrupt_block_error)?;
        self.file.read_exact_at(buffer, self.unread.start)?;
        self.next_header = buffer[header.len..].first_chunk().map(BlockHeader::read).unwrap_or_default();
        self.unread.start += read_len as u64;
        self.block_len = self.decoder.lock().decode(header, &mut self.block)?;
        self.parsed_len = 0;
        Ok(())
    }

    /// Refills `lookahead` with at least one record, or with the end marker.
    #[inline(never)]
    fn fill_lookahead(&mut self) -> Result<()> {
        self.lookahead.clear();
        self.lookahead_index = 0;
        if self.parsed_len == self.block_len {
            if self.unread.is_empty() {
                self.lookahead.push(ParsedRecord { prefix: END_PREFIX, ..ParsedRecord::default() });
                return Ok(());
            }
            self.read_block()?;
        }
        let (block, mut offset) = (&self.block[..self.block_len], self.parsed_len);
        while offset < block.len() && self.lookahead.len() < LOOKAHEAD_RECORD_COUNT {
            let (start, len) = match block[offset..] {
                [u8::MAX, a, b, c, d, ..] => {
                    (offset + MAX_LENGTH_PREFIX_BYTES, u32::from_le_bytes([a, b, c, d]) as usize)
                }
                _ => (offset + 1, usize::from(block[offset])),
            };
            // A record that spans blocks always begins at the start of a block.
            let Some(record) = block.get(start..start + len) else {
                self.read_spanning_record(start, len)?;
                self.lookahead.push(ParsedRecord {
                    prefix: self.key_order.get_prefix(Record(&self.spanning_record).key()),
                    ..ParsedRecord::default()
                });
                return Ok(());
            };
            offset = start + len;
            prefetch(block, offset + PREFETCH_DISTANCE_BYTES);
            prefetch(block, offset + PREFETCH_DISTANCE_BYTES + CACHE_LINE_BYTES);
            self.lookahead.push(ParsedRecord {
                prefix: self.key_order.get_prefix(Record(record).key()),
                start: start as u32,
                end: offset as u32,
            });
        }
        self.parsed_len = offset;
        if self.lookahead.is_empty() { Err(create_corrupt_block_error()) } else { Ok(()) }
    }

    /// Reassembles the record of `len` bytes that begins at `start` and continues in the following blocks.
    #[cold]
    fn read_spanning_record(&mut self, start: usize, len: usize) -> Result<()> {
        self.spanning_record.clear();
        self.spanning_record.reserve_exact(len);
        self.spanning_record.extend_from_slice(&self.block[start..self.block_len]);
        while self.spanning_record.len() < len {
            self.read_block()?;
            let copied_len = self.block_len.min(len - self.spanning_record.len());
            self.spanning_record.extend_from_slice(&self.block[..copied_len]);
            self.parsed_len = copied_len;
        }
        Ok(())
    }
}

impl Cursor for RunCursor<'_> {
    #[inline(always)]
    fn prefix(&self) -> u64 {
        self.current.prefix
    }

    #[inline(always)]
    fn record(&self) -> Record<'_> {
        let ParsedRecord { start, end, .. } = self.current;
        Record(if end == 0 { &self.spanning_record } else { &self.block[start as usize..end as usize] })
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        if self.lookahead_index == self.lookahead.len() {
            self.fill_lookahead()?;
        }
        self.current = self.lookahead[self.lookahead_index];
        self.lookahead_index += 1;
        Ok(())
    }
}
