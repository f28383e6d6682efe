//! Shared by the fuzz targets: reads a table from bytes into a comparable form.

use std::io::Write;

use spilljoin_common::{ErrorKind, MIB, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{KeyName, ScanRequest, SkippedRows, TableProvider};
use tempfile::NamedTempFile;

/// The result of a full table scan.
#[derive(Debug, PartialEq)]
pub struct TableContent {
    pub columns: Vec<String>,
    /// Each row's line and values, with null as empty text.
    pub rows: Vec<(u64, Vec<String>)>,
    pub skipped: SkippedRows,
}

pub fn create_env() -> RuntimeEnv {
    RuntimeEnv::with_memory(64 * MIB)
}

pub fn create_key(name: &str) -> Vec<KeyName> {
    vec![KeyName { text: name.into(), referenced_columns: Vec::new() }]
}

pub fn write_temp_file(bytes: &[u8], extension: &str) -> NamedTempFile {
    let mut file = NamedTempFile::with_suffix(extension).unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// Scans `table` in batches of `batch_bytes`, and returns its content or the error message.
pub fn read_table(table: Result<Box<dyn TableProvider>>, batch_bytes: usize) -> Result<TableContent, String> {
    table.and_then(|table| scan_table(&*table, batch_bytes)).map_err(|error| {
        assert!(error.kind() != ErrorKind::Internal && error.file().is_some(), "{error}");
        error.to_string()
    })
}

fn scan_table(table: &dyn TableProvider, batch_bytes: usize) -> Result<TableContent> {
    let columns: Vec<_> = table.columns().iter().map(|column| column.name.clone()).collect();
    let required_columns = vec![true; columns.len()];
    let request = ScanRequest::new(required_columns, batch_bytes);
    let (mut reader, mut rows) = (table.scan(&request)?.create_reader()?, Vec::new());
    while let Some(batch) = reader.next_batch()? {
        let text = |row, column| {
            let mut text = Vec::new();
            batch.get_value(row, column).push_text(&mut text);
            String::from_utf8(text).unwrap()
        };
        let values = |row| (0..columns.len()).map(|column| text(row, column)).collect();
        rows.extend((0..batch.row_count()).map(|row| (batch.get_row_id(row).line(), values(row))));
    }
    table.sample(&request, &mut |_| {})?;
    Ok(TableContent { columns, rows, skipped: table.get_skipped_rows() })
}
