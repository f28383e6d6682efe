//! A sequence of records that is written once and read once. All but its latest part is in a temporary file.
//!
//! ```text
//! file    = segment...
//! segment = length:u64 record...
//! ```

use spilljoin_common::{KIB, Result};
use spilljoin_storage::{TempFile, TempSpace, create_corrupt_block_error};

use crate::stored_chunk::WriteFn;

/// The maximum size of a segment of more than one record.
const SEGMENT_BYTES: usize = 128 * KIB;

pub struct Spool {
    /// The latest segment.
    buffer: Vec<u8>,
    total_bytes: u64,
    max_segment_bytes: usize,
    file: Option<TempFile>,
    temp_space: TempSpace,
}

impl Spool {
    pub fn new(temp_space: TempSpace) -> Self {
        Self { buffer: Vec::new(), total_bytes: 0, max_segment_bytes: 0, file: None, temp_space }
    }

    /// Returns the total size of the records.
    pub fn get_total_bytes(&self) -> u64 {
        self.total_bytes
    }

    pub fn append_record(&mut self, record: &[u8]) -> Result<()> {
        let is_full = !self.buffer.is_empty() && self.buffer.len() + record.len() > SEGMENT_BYTES;
        if is_full {
            let file = self.file.take().map_or_else(|| self.temp_space.create_file(), Ok)?;
            let file = self.file.insert(file);
            file.append(&(self.buffer.len() as u64).to_le_bytes())?;
            file.append(&self.buffer)?;
            self.max_segment_bytes = self.max_segment_bytes.max(self.buffer.len());
            self.buffer.clear();
            self.buffer.shrink_to(SEGMENT_BYTES);
        }
        let len = self.buffer.len() + record.len();
        if len > self.buffer.capacity() {
            self.buffer.reserve_exact(len.next_power_of_two() - self.buffer.len());
        }
        self.buffer.extend_from_slice(record);
        self.total_bytes += record.len() as u64;
        Ok(())
    }

    /// Passes all records to `visit` in order, a segment at a time, and frees them.
    pub fn drain_segments(&mut self, visit: WriteFn<'_>) -> Result<()> {
        if let Some(file) = self.file.take() {
            let (mut segment, mut offset) = (Vec::with_capacity(self.max_segment_bytes), 0);
            while offset < file.size() {
                let mut header = [0; size_of::<u64>()];
                file.read_exact_at(&mut header, offset)?;
                let len = u64::from_le_bytes(header);
                if len > self.max_segment_bytes as u64 {
                    return Err(create_corrupt_block_error());
                }
                segment.resize(len as usize, 0);
                file.read_exact_at(&mut segment, offset + header.len() as u64)?;
                visit(&segment)?;
                offset += header.len() as u64 + len;
            }
        }
        visit(&std::mem::take(&mut self.buffer))
    }
}
