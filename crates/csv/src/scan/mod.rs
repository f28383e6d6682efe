//! Parallel text scan with speculative parsing.
//!
//! Chunks are split at probable row starts, and each reader parses its chunk immediately. It then waits for the
//! previous chunk's [`Handoff`](handoff::Handoff), which gives the line number and any incomplete row. An incomplete
//! row means that the speculation failed: the reader completes that row and parses the rest again. If that row is
//! malformed and is skipped, the reader rewinds to its second line.

mod chunk;
mod dispatcher;
mod handoff;
mod reader;
mod sample;
mod sizing;
mod state;
mod syntax;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{
    Column, DataFile, MemoryRequirement, ReadOptions, RowBatch, RowId, ScanRequest, SkippedRows, TableProvider,
    TableScan,
};

use sizing::ScanSizing;
pub use state::TextFile;
use state::{SkipLog, TableState};

pub use syntax::{ParseResult, ParsedRows, Parser, ParserLimits, RowState, Syntax};

/// A table of text files in the syntax `S`.
pub struct TextTable<S> {
    table: Arc<TableState<S>>,
    columns: Vec<Column>,
    files: Vec<DataFile>,
    messages: Messages,
}

/// Diagnostics from opening a table.
#[derive(Clone, Debug, Default)]
pub struct Messages {
    /// See [`TableProvider::list_notes`].
    pub notes: Vec<String>,
    /// See [`TableProvider::list_warnings`].
    pub warnings: Vec<String>,
}

/// Number of files for which a message is listed. One more message counts the rest.
const MAX_LISTED_FILES: usize = 3;

/// Shortens a list of similar `messages`, one for each file.
pub(crate) fn limit_messages(mut messages: Vec<String>) -> Vec<String> {
    if messages.len() > MAX_LISTED_FILES + 1 {
        let file_count = messages.drain(MAX_LISTED_FILES..).count();
        messages.push(format!("the same applies to {file_count} more files"));
    }
    messages
}

impl<S: Syntax> TextTable<S> {
    /// Creates a table of `files`. Of `options`, it uses only `rejects`.
    pub fn new(
        files: Vec<TextFile>,
        syntax: S,
        columns: Vec<Column>,
        messages: Messages,
        options: &ReadOptions,
        env: &RuntimeEnv,
    ) -> Result<Self> {
        if files.len() > RowId::MAX_FILE_COUNT {
            let cause = format!("a table may have {} files, and this has {}", RowId::MAX_FILE_COUNT, files.len());
            return Err(Error::usage(cause).remedy("combine them into fewer files"));
        }
        let to_data_file = |TextFile { source, .. }: &TextFile| DataFile {
            file: source.file().clone(),
            is_seekable: source.get_text_size().is_some(),
            has_lines: true,
        };
        let data_files = files.iter().map(to_data_file).collect();
        let skip_log = Mutex::new(SkipLog { counted_until: vec![0; files.len()], ..SkipLog::default() });
        let table =
            TableState { files, syntax, rejects: options.rejected_row_handler.clone(), skip_log, env: env.clone() };
        Ok(Self { table: Arc::new(table), columns, files: data_files, messages })
    }

    /// Returns `message` once for each of `file_indexes`, prefixed with the file's name.
    fn list_file_messages(&self, file_indexes: &BTreeSet<usize>, message: &str) -> Vec<String> {
        limit_messages(
            file_indexes
                .iter()
                .map(|file_index| format!("{}: {message}", format_for_message(self.files[*file_index].file.name())))
                .collect(),
        )
    }
}

impl<S: Syntax> TableProvider for TextTable<S> {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn files(&self) -> &[DataFile] {
        &self.files
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        sample::sample_table(&self.table, request, visit)
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        let sizing = ScanSizing::new(&self.table.files, request, &self.table.env);
        sizing.get_memory_requirement(self.table.syntax.get_parser_bytes(request, sizing.limits))
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        Ok(Box::new(reader::TextScan(Arc::new(dispatcher::MorselDispatcher::new(self.table.clone(), request)))))
    }

    fn get_skipped_rows(&self) -> SkippedRows {
        self.table.skip_log.lock().skipped_rows
    }

    fn list_notes(&self) -> Vec<String> {
        let scan_notes = self.list_file_messages(
            &self.table.skip_log.lock().separator_row_files,
            "skipped rows that hold only separators",
        );
        [self.messages.notes.clone(), scan_notes].concat()
    }

    fn list_warnings(&self) -> Vec<String> {
        let scan_warnings = self.list_file_messages(
            &self.table.skip_log.lock().repeated_header_files,
            "skipped rows that repeat the header",
        );
        [self.messages.warnings.clone(), scan_warnings].concat()
    }
}
