//! Finds the row boundaries at which a text file can be split. A search may start at a guessed boundary, and is valid
//! once the search before it has ended exactly there. So the searches of one file run in parallel, and a quoted
//! newline never starts a split.

use serde::{Deserialize, Serialize};
use spilljoin_common::{ErrorKind, KIB, Result};
use spilljoin_planner::JoinSide;
use spilljoin_storage::InputFile;
use spilljoin_types::{DataFile, ScanPosition, ScanRequest, TableProvider};

/// The batch size of each pass, which continues from the last position of the one before. With batches of one byte,
/// every row has a position.
const PASS_BATCH_BYTES: [usize; 4] = [128 * KIB, 2 * KIB, 32, 1];
/// The bytes in which a row boundary is guessed, and the number of line starts that are tried.
const GUESS_WINDOW_BYTES: u64 = 64 * KIB as u64;
const MAX_GUESS_COUNT: usize = 64;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// One file of a table, for the driver to divide into splits.
#[derive(Clone, Debug, Serialize)]
pub struct FileInfo {
    name: String,
    bytes: u64,
    granularity: SplitGranularity,
}

/// The smallest unit into which a file can be split.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum SplitGranularity {
    Row,
    RowGroup,
    File,
}

impl FileInfo {
    pub(super) fn list(table: &dyn TableProvider) -> Vec<Self> {
        let unseekable = if table.has_statistics() { SplitGranularity::RowGroup } else { SplitGranularity::File };
        let describe_file = |DataFile { file, is_seekable, .. }: &DataFile| Self {
            name: file.name().into(),
            bytes: file.size().unwrap_or(0),
            granularity: if *is_seekable { SplitGranularity::Row } else { unseekable },
        };
        table.files().iter().map(describe_file).collect()
    }
}

/// A search for the first row of a file that starts at or after `target_offset`.
#[derive(Deserialize)]
pub struct SplitSearch {
    pub(super) side: JoinSide,
    file_index: usize,
    /// The offset of a row to start from; `None` for the file's first row.
    start_offset: Option<u64>,
    /// Whether `start_offset` is only near a row boundary.
    is_guess: bool,
    target_offset: u64,
}

/// The result of a [`SplitSearch`].
#[derive(Serialize)]
pub struct SplitPoint {
    /// The offset at which the search started; `None` for the file's first row, or if no guess was well-formed.
    start_offset: Option<u64>,
    /// The offset of the row that was found, and the lines before it since the start, including any header. `None` if
    /// the file ends, or has an invalid row, before the target.
    end: Option<(u64, u64)>,
}

/// Where one pass stopped.
enum PassEnd {
    Target(ScanPosition),
    EndOfFile,
    InvalidRow,
}

impl SplitSearch {
    pub(super) fn run(&self, table: &dyn TableProvider) -> Result<SplitPoint> {
        let mut start_offset = self.start_offset;
        if let Some(approximate_offset) = self.start_offset.filter(|_| self.is_guess) {
            start_offset = self.guess_row_start(table, approximate_offset)?;
            if start_offset.is_none() {
                return Ok(SplitPoint { start_offset, end: None });
            }
        }
        let (mut position, mut end) = (start_offset.map(|offset| ScanPosition { offset, line: 1 }), None);
        for batch_bytes in PASS_BATCH_BYTES {
            match self.run_pass(table, &mut position, self.target_offset, batch_bytes)? {
                PassEnd::InvalidRow => return Ok(SplitPoint { start_offset, end: None }),
                PassEnd::EndOfFile => {}
                PassEnd::Target(target) => end = Some((target.offset, target.line - 1)),
            }
        }
        Ok(SplitPoint { start_offset, end })
    }

    /// Advances `position` to the start of the last batch before `target_offset`.
    fn run_pass(
        &self,
        table: &dyn TableProvider,
        position: &mut Option<ScanPosition>,
        target_offset: u64,
        batch_bytes: usize,
    ) -> Result<PassEnd> {
        let request = ScanRequest {
            required_columns: vec![false; table.columns().len()],
            batch_bytes,
            reader_count: 1,
            single_file: Some((self.file_index, *position)),
            pruning_predicate: None,
            is_file_pruned: Default::default(),
            keeps_native_values: false,
            prefers_whole_row_groups: false,
        };
        let mut reader = table.scan(&request)?.create_reader()?;
        loop {
            match reader.next_batch().map(|batch| batch.and_then(|batch| batch.position)) {
                Ok(Some(next)) if next.offset >= target_offset => return Ok(PassEnd::Target(next)),
                Ok(None) => return Ok(PassEnd::EndOfFile),
                Ok(next) => *position = next,
                // Either the guess was wrong, or the task that reads this row reports it with its true line.
                Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget) => {
                    return Ok(PassEnd::InvalidRow);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Returns the first line start from `approximate_offset` on that is followed by well-formed rows.
    fn guess_row_start(&self, table: &dyn TableProvider, approximate_offset: u64) -> Result<Option<u64>> {
        let file = table.files()[self.file_index].file.reopen()?;
        // Scan offsets count from after the byte order mark.
        let mark_len = BYTE_ORDER_MARK.len() as u64;
        let base_offset = if read_range(&file, 0, mark_len)? == BYTE_ORDER_MARK { mark_len } else { 0 };
        let window_offset = approximate_offset.saturating_sub(1);
        let window = read_range(&file, base_offset + window_offset, GUESS_WINDOW_BYTES)?;
        let ends_line = |pair: &[u8]| pair[0] == b'\n' || (pair[0] == b'\r' && pair[1] != b'\n');
        let line_starts = window.windows(2).zip(window_offset + 1..).filter(|(pair, _)| ends_line(pair));
        for (_, offset) in line_starts.take(MAX_GUESS_COUNT) {
            let end = self.run_pass(table, &mut Some(ScanPosition { offset, line: 1 }), offset + 1, 2 * KIB)?;
            if !matches!(end, PassEnd::InvalidRow) {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }
}

fn read_range(file: &InputFile, offset: u64, max_len: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; file.size().unwrap_or(0).saturating_sub(offset).min(max_len) as usize];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}
