//! A temporary copy of some ranges of a remote file, for a reader that needs more of them at once than fit in memory.

use std::ops::Range;

use spilljoin_common::{KIB, Result};

use crate::{InputFile, ReadAhead, ReadPlan, RuntimeEnv, TempFile};

const COPY_BUFFER_BYTES: usize = 64 * KIB;

/// Ranges that were downloaded in large, parallel requests.
#[derive(Debug)]
pub struct SpooledRanges {
    file: TempFile,
    /// Each range of the input, in order, with its offset in `file`.
    ranges: Vec<(Range<u64>, u64)>,
}

impl SpooledRanges {
    /// Copies the sorted `ranges` of `input`. `reader_count` threads may be doing the same.
    pub fn download(input: &InputFile, ranges: &[Range<u64>], reader_count: usize, env: &RuntimeEnv) -> Result<Self> {
        let _reservation = env.memory_pool.reserve(COPY_BUFFER_BYTES, "copying a remote row group")?;
        let (file, mut buffer, mut offsets) = (env.temp_space.create_file()?, vec![0; COPY_BUFFER_BYTES], Vec::new());
        let plans = ranges.iter().map(|range| (range, ReadPlan::for_range(input, range.clone())));
        for (range, _prefetch) in ReadAhead::new(plans, reader_count, env) {
            offsets.push((range.clone(), file.size()));
            for offset in range.clone().step_by(COPY_BUFFER_BYTES) {
                let buffer = &mut buffer[..(range.end - offset).min(COPY_BUFFER_BYTES as u64) as usize];
                input.read_exact_at(buffer, offset)?;
                file.append(buffer)?;
            }
        }
        Ok(Self { file, ranges: offsets })
    }

    /// Fills the start of `buffer` from `offset` of the input, as far as that was copied. Returns the length.
    pub fn read_prefix(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let index = self.ranges.partition_point(|(range, _)| range.end <= offset);
        let Some((range, start)) = self.ranges.get(index).filter(|(range, _)| range.start <= offset) else {
            return Ok(0);
        };
        let len = (range.end - offset).min(buffer.len() as u64) as usize;
        self.file.read_exact_at(&mut buffer[..len], start + offset - range.start).map(|()| len)
    }
}
