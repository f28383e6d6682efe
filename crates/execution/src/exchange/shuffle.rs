//! The shuffle: transfers runs from map tasks to reduce tasks, as messages that may arrive in any order.
//!
//! ```text
//! message = side file_index position run_index max_record_bytes offset total (each a u64) bytes
//! ```
//! The first four fields identify a run. `bytes` are at `offset` of its `total` bytes in this partition, which are
//! spill blocks with their own checksums.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use spilljoin_common::{Error, KIB, Result};
use spilljoin_planner::JoinSide;
use spilljoin_sort::Run;
use spilljoin_storage::{TempFile, TempSpace};
use spilljoin_types::Split;

/// The maximum payload of a message, since schedulers limit their buffers by message count.
const MAX_MESSAGE_BYTES: u64 = 128 * KIB as u64;
const HEADER_FIELD_COUNT: usize = 7;

/// The messages of one map task, each with its partition. They stay on disk until they are requested.
#[derive(Default)]
pub struct ShuffleWriter {
    sender: [u64; 3],
    runs: Vec<Run>,
    partition_count: usize,
    /// The index of the current pair of partition and run, in partition-major order.
    extent_index: usize,
    offset: u64,
}

impl ShuffleWriter {
    /// The side and the first split of the task identify the sender.
    pub(super) fn new(side: JoinSide, first_split: Option<&Split>, runs: Vec<Run>, partition_count: usize) -> Self {
        let split = first_split.copied().unwrap_or(Split::for_file(0));
        let position = split.start.map(|start| start.offset).or(split.row_groups.map(|(remainder, _)| remainder));
        let sender = [side as u64, split.file_index as u64, position.unwrap_or(0)];
        Self { sender, runs, partition_count, extent_index: 0, offset: 0 }
    }

    /// Returns the next message and its partition.
    pub fn next_message(&mut self) -> Result<Option<(usize, Vec<u8>)>> {
        while self.extent_index < self.runs.len() * self.partition_count {
            let (partition, index) = (self.extent_index / self.runs.len(), self.extent_index % self.runs.len());
            let (run, range) = (&self.runs[index], partition..partition + 1);
            let total = run.get_stored_bytes(range.clone());
            if self.offset == total {
                run.release(range);
                (self.extent_index, self.offset) = (self.extent_index + 1, 0);
                continue;
            }
            let fields = self.sender.into_iter().chain([index as u64, run.max_record_bytes as u64, self.offset, total]);
            let mut message: Vec<u8> = fields.flat_map(u64::to_le_bytes).collect();
            let len = MAX_MESSAGE_BYTES.min(total - self.offset);
            message.resize(8 * HEADER_FIELD_COUNT + len as usize, 0);
            run.read_encoded_bytes(partition, self.offset, &mut message[8 * HEADER_FIELD_COUNT..])?;
            self.offset += len;
            return Ok(Some((partition, message)));
        }
        Ok(None)
    }
}

/// The messages of one partition, kept on disk.
pub struct ShuffleReader {
    file: Arc<TempFile>,
    runs: BTreeMap<[u64; 4], ReceivedRun>,
    received_bytes: u64,
}

struct ReceivedRun {
    max_record_bytes: usize,
    total: u64,
    /// The offset of each segment in the run, and its range in the file.
    segments: Vec<(u64, Range<u64>)>,
}

impl ShuffleReader {
    pub(super) fn new(temp_space: &TempSpace) -> Result<Self> {
        Ok(Self { file: Arc::new(temp_space.create_file()?), runs: BTreeMap::new(), received_bytes: 0 })
    }

    /// Stores a message.
    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        let (header, bytes) =
            message.split_at_checked(8 * HEADER_FIELD_COUNT).ok_or_else(create_incomplete_run_error)?;
        let fields: [u64; HEADER_FIELD_COUNT] =
            std::array::from_fn(|index| u64::from_le_bytes(header.as_chunks().0[index]));
        let [side, file_index, start, run, max_record_bytes, offset, total] = fields;
        let file_offset = self.file.append(bytes)?;
        let (file_range, first) = (
            file_offset..file_offset + bytes.len() as u64,
            ReceivedRun { max_record_bytes: max_record_bytes as usize, total, segments: Vec::new() },
        );
        let segments = &mut self.runs.entry([side, file_index, start, run]).or_insert(first).segments;
        match segments.last_mut() {
            Some((last_offset, last))
                if last.end == file_offset && *last_offset + (last.end - last.start) == offset =>
            {
                last.end = file_range.end
            }
            _ => segments.push((offset, file_range)),
        }
        self.received_bytes += message.len() as u64;
        Ok(())
    }

    pub(super) fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// Returns the runs of each side.
    pub(super) fn into_runs(self) -> Result<[Vec<Run>; 2]> {
        let mut sides = [Vec::new(), Vec::new()];
        for ([side, ..], mut received) in self.runs {
            let run = Run::from_extent(self.file.clone(), received.assemble(&self.file)?, received.max_record_bytes);
            sides.get_mut(side as usize).ok_or_else(create_incomplete_run_error)?.push(run);
        }
        Ok(sides)
    }
}

impl ReceivedRun {
    /// Returns the run's range in `file`, after making it contiguous if it arrived in several segments.
    fn assemble(&mut self, file: &TempFile) -> Result<Range<u64>> {
        self.segments.sort_unstable_by_key(|(offset, _)| *offset);
        let mut ends = self.segments.iter().map(|(offset, file_range)| (*offset, file_range.end - file_range.start));
        if ends.try_fold(0, |end, (offset, len)| (offset == end).then_some(end + len)) != Some(self.total) {
            return Err(create_incomplete_run_error());
        }
        if let [(_, range)] = &self.segments[..] {
            return Ok(range.clone());
        }
        let (start, mut buffer) = (file.size(), Vec::new());
        for (_, file_range) in &self.segments {
            for file_offset in file_range.clone().step_by(MAX_MESSAGE_BYTES as usize) {
                buffer.resize(MAX_MESSAGE_BYTES.min(file_range.end - file_offset) as usize, 0);
                file.read_exact_at(&mut buffer, file_offset)?;
                file.append(&buffer)?;
            }
            file.release(file_range.start, file_range.end - file_range.start);
        }
        Ok(start..start + self.total)
    }
}

fn create_incomplete_run_error() -> Error {
    Error::internal("the shuffle lost or repeated part of a run")
}

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;
    use spilljoin_storage::RuntimeEnv;

    use super::*;

    /// Returns the bytes of the run that consists of `messages`, each an offset and a payload.
    fn receive_run(messages: &[(u64, &str)]) -> Result<Vec<u8>> {
        let mut reader = ShuffleReader::new(&RuntimeEnv::with_memory(MIB).temp_space)?;
        for (offset, text) in messages {
            let header = [1, 0, 0, 0, 9, *offset, 6].map(u64::to_le_bytes);
            reader.push(&[header.as_flattened(), text.as_bytes()].concat())?;
        }
        let mut bytes = vec![0; 6];
        reader.into_runs()?[1][0].read_encoded_bytes(0, 0, &mut bytes).map(|()| bytes)
    }

    #[test]
    fn messages_may_arrive_in_any_order() {
        assert_eq!(receive_run(&[(0, "ab"), (2, "cd"), (4, "ef")]).unwrap(), b"abcdef");
        assert_eq!(receive_run(&[(4, "ef"), (0, "ab"), (2, "cd")]).unwrap(), b"abcdef");
    }

    #[test]
    fn lost_or_repeated_message_is_an_error() {
        assert!(receive_run(&[(0, "ab"), (4, "ef")]).is_err());
        assert!(receive_run(&[(0, "abc"), (0, "abc"), (3, "def")]).is_err());
    }
}
