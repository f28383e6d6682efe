#![cfg(test)]

use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;

use spilljoin_common::{MIB, Result};
use spilljoin_csv::{Kernel, TextSource, open_delimited_with};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{KeyName, ReadOptions, RowBatch, ScanRequest, TableProvider};
use tempfile::TempDir;

/// A row's line number and its values, with null as empty text.
pub type Row = (u64, Vec<String>);

pub fn create_keyed_options(key: &str) -> ReadOptions {
    let keys = vec![KeyName { text: key.into(), referenced_columns: Vec::new() }];
    ReadOptions { keys, flag_prefix: "left-", ..ReadOptions::default() }
}

pub fn create_request(batch_bytes: usize, readers: usize) -> ScanRequest {
    ScanRequest { reader_count: readers, ..ScanRequest::new(Vec::new(), batch_bytes) }
}

pub struct Files {
    pub directory: TempDir,
    pub names: Vec<String>,
    pub env: RuntimeEnv,
}

impl Files {
    pub fn new<N: AsRef<str>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let write = |(name, text): (N, T)| {
            std::fs::write(directory.path().join(name.as_ref()), text).unwrap();
            name.as_ref().to_owned()
        };
        Self { names: files.into_iter().map(write).collect(), directory, env: RuntimeEnv::with_memory(32 * MIB) }
    }

    pub fn csv(text: impl AsRef<[u8]>) -> Self {
        Self::new([("a.csv", text)])
    }

    pub fn open(&self, options: &ReadOptions) -> Result<Box<dyn TableProvider>> {
        self.open_with(Kernel::best(), options)
    }

    pub fn open_with(&self, kernel: Kernel, options: &ReadOptions) -> Result<Box<dyn TableProvider>> {
        let source =
            |name| TextSource::new(InputFile::open(&self.directory.path().join(name), &self.env)?, options, &self.env);
        open_delimited_with(kernel, self.names.iter().map(source).collect::<Result<_>>()?, options, &self.env)
    }

    /// Returns the header and the rows, with `/` between fields.
    pub fn read_as_text(&self, options: &ReadOptions) -> Vec<String> {
        let table = self.open(options).unwrap();
        let header = table.columns().iter().map(|column| column.name.clone()).collect();
        let rows = read(&*table, &create_request(1000, 1)).unwrap().into_iter().map(|(_, row)| row);
        [header].into_iter().chain(rows).map(|row: Vec<String>| row.join("/")).collect()
    }

    /// Asserts that reading fails with a message that contains all of `parts`, and is the same at every batch size.
    #[track_caller]
    pub fn assert_rejected(&self, options: &ReadOptions, parts: &[&str]) {
        let messages = [(100_000, 1), (1000, 3), (7, 2)].map(|(batch_bytes, readers)| {
            let result = self.open(options).and_then(|table| read(&*table, &create_request(batch_bytes, readers)));
            result.map(|rows| rows.len()).unwrap_err().to_string()
        });
        for part in parts {
            assert!(messages[0].contains(part), "no '{part}' in: {}", messages[0]);
        }
        assert!(messages.iter().all(|message| *message == messages[0]), "{messages:#?}");
    }
}

pub fn open_pipe(bytes: Vec<u8>, env: &RuntimeEnv) -> TextSource {
    let (reader, mut writer) = std::io::pipe().unwrap();
    let file = InputFile::open(Path::new(&format!("/dev/fd/{}", reader.as_raw_fd())), env).unwrap();
    std::thread::spawn(move || writer.write_all(&bytes));
    TextSource::new(file, &ReadOptions::default(), env).unwrap()
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn create_numbered_csv(rows: std::ops::Range<usize>) -> String {
    rows.fold("id,part\n".to_owned(), |text, row| text + &format!("{row},\"part\n{}\"\n", row * 7919 % 10_007))
}

pub fn collect_rows(batch: &RowBatch<'_>) -> Vec<Row> {
    let value = |row, column| {
        let mut text = Vec::new();
        batch.get_value(row, column).push_text(&mut text);
        String::from_utf8(text).unwrap()
    };
    let row =
        |row| (batch.get_row_id(row).line(), (0..batch.field_indexes.len()).map(|column| value(row, column)).collect());
    (0..batch.row_count()).map(row).collect()
}

/// Returns all rows in morsel order, after checking that every morsel ends once.
pub fn read(table: &dyn TableProvider, request: &ScanRequest) -> Result<Vec<Row>> {
    let scan = table.scan(request)?;
    let drain = || -> Result<Vec<(u64, bool, Vec<Row>)>> {
        let (mut reader, mut batches) = (scan.create_reader()?, Vec::new());
        while let Some(batch) = reader.next_batch()? {
            batches.push((batch.morsel_index, batch.is_last_in_morsel, collect_rows(&batch)));
        }
        Ok(batches)
    };
    let results: Result<Vec<_>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..request.reader_count).map(|_| scope.spawn(drain)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let mut batches = results?.concat();
    batches.sort_by_key(|(morsel_index, ..)| *morsel_index);
    let mut expected = 0;
    for (morsel_index, is_last_in_morsel, _) in &batches {
        assert_eq!(*morsel_index, expected);
        expected += u64::from(*is_last_in_morsel);
    }
    assert!(batches.last().is_some_and(|(_, is_last_in_morsel, _)| *is_last_in_morsel));
    Ok(batches.into_iter().flat_map(|(.., rows)| rows).collect())
}
