//! The first pass, schema inference: validates every line in parallel, and finds every field and its type.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spilljoin_common::{Error, ErrorKind, KIB, MIB, Result};
use spilljoin_csv::{Messages, TextFile, TextTable};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{BadRows, MAX_COLUMNS, ReadOptions, RowBatch, ScanRequest, TableProvider, TableScan};

use crate::context::InferenceContext;
use crate::line_parser::LineParser;
use crate::lines::{LineEnding, UnparsedLines, trim_line};
use crate::observed_type::ObservedFields;
use crate::scalar::{ValueClass, with_text};

const PURPOSE: &str = "reading JSON";
const STACK_BYTES: usize = 256 * KIB;
/// Bytes to read past a malformed line of a stream, since corrupt input decodes to garbage before its checksum fails.
const CORRUPTION_SEARCH_BYTES: usize = 64 * MIB;

/// The fields and row statistics of some or all of the lines.
pub(crate) struct InferenceResult {
    pub fields: ObservedFields,
    pub row_count: u64,
    pub total_row_bytes: u64,
    pub min_row_bytes: usize,
    /// The file index, line number and error of the first skipped line.
    pub first_skipped: Option<((usize, u64), Error)>,
    pub context: InferenceContext,
}

/// Reads all of `files`, on as many threads as fit the memory pool.
pub(crate) fn infer_schema(
    files: &[TextFile],
    endings: &Arc<[LineEnding]>,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<InferenceResult> {
    let (syntax, no_rejects) = (UnparsedLines(endings.clone()), ReadOptions::default());
    let table = TextTable::new(files.to_vec(), syntax, Vec::new(), Messages::default(), &no_rejects, env)?;
    let batch_bytes = (env.memory_pool.available_bytes() / 512).clamp(4 * KIB, 128 * KIB);
    let create_request = |reader_count| ScanRequest { reader_count, ..ScanRequest::new(Vec::new(), batch_bytes) };
    let get_memory_bytes = |reader_count| {
        // An escaped string is decoded into a buffer that grows by doubling.
        let line_bytes = (2 * batch_bytes).max(64 * KIB);
        let parser_bytes = LineParser::get_fixed_bytes(line_bytes) + 2 * line_bytes;
        table.get_memory_requirement(&create_request(reader_count)).get_total_bytes(reader_count)
            + reader_count * parser_bytes
            + (reader_count - 1) * STACK_BYTES
    };
    let stored_bytes: u64 = files.iter().map(|file| file.source.file().size().unwrap_or(u64::MAX >> 24)).sum();
    let chunk_count = usize::try_from(stored_bytes / batch_bytes as u64).unwrap_or(usize::MAX);
    let max_readers = env.thread_count.min(chunk_count);
    // Half of the available memory stays free for fields and oversized rows.
    let reader_count = (2..=max_readers)
        .rev()
        .find(|reader_count| get_memory_bytes(*reader_count) <= env.memory_pool.available_bytes() / 2)
        .unwrap_or(1);
    let run_inference = |reader_count| {
        let _memory = env.memory_pool.reserve(get_memory_bytes(reader_count), PURPOSE)?;
        let inference = SchemaInference { files, endings, options, env, has_failed: false.into() };
        inference.run(&*table.scan(&create_request(reader_count))?, reader_count)
    };
    match run_inference(reader_count) {
        // Each thread has its own list of fields, so one thread may fit where several do not.
        Err(error) if error.kind() == ErrorKind::Budget && reader_count > 1 => run_inference(1),
        result => result,
    }
}

pub(crate) fn create_field_limit_error() -> Error {
    Error::new(ErrorKind::Budget, format!("the objects have more than {MAX_COLUMNS} different fields"))
        .remedy("move fields whose names are data into a nested object")
}

impl InferenceResult {
    fn merge(mut self, other: Self) -> Result<Self> {
        self.fields.merge(&other.fields, &mut self.context)?;
        self.row_count += other.row_count;
        self.total_row_bytes += other.total_row_bytes;
        self.min_row_bytes = self.min_row_bytes.min(other.min_row_bytes);
        self.first_skipped =
            self.first_skipped.into_iter().chain(other.first_skipped).min_by_key(|(position, _)| *position);
        Ok(self)
    }
}

struct SchemaInference<'a> {
    files: &'a [TextFile],
    endings: &'a [LineEnding],
    options: &'a ReadOptions,
    env: &'a RuntimeEnv,
    has_failed: AtomicBool,
}

/// Per-thread inference state.
struct WorkerState {
    parser: LineParser,
    inferred: InferenceResult,
    /// For each field, the index of the last file in which a row had it.
    last_file_indexes: Vec<usize>,
}

impl SchemaInference<'_> {
    /// Reads `scan` on `reader_count` threads and merges their results.
    fn run(&self, scan: &dyn TableScan, reader_count: usize) -> Result<InferenceResult> {
        let results = std::thread::scope(|scope| {
            // If a thread cannot be spawned, the others read its morsels.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, || self.run_worker(scan)).ok();
            let others: Vec<_> = (1..reader_count).filter_map(spawn).collect();
            let mut results = vec![self.run_worker(scan)];
            let convert_panic = |_| Err(Error::internal("a thread failed while reading JSON"));
            results.extend(others.into_iter().map(|other| other.join().unwrap_or_else(convert_panic)));
            results
        });
        if let Some(first) =
            results.iter().filter_map(|result| result.as_ref().err()).min_by_key(|e| self.get_error_order(e))
        {
            return Err(first.clone());
        }
        let mut parts = results.into_iter().flatten();
        let first = parts.next().ok_or_else(|| Error::internal("no thread read the JSON"))?;
        parts.try_fold(first, InferenceResult::merge)
    }

    /// Runs one thread. After any failure it finishes its morsel and takes no other, so that no earlier error is
    /// missed.
    fn run_worker(&self, scan: &dyn TableScan) -> Result<InferenceResult> {
        let inferred = InferenceResult {
            fields: ObservedFields::default(),
            row_count: 0,
            total_row_bytes: 0,
            min_row_bytes: usize::MAX,
            first_skipped: None,
            context: InferenceContext {
                reservation: self.env.memory_pool.reserve(0, PURPOSE)?,
                sequence_number: (0, 0),
            },
        };
        let mut worker = WorkerState { parser: LineParser::default(), inferred, last_file_indexes: Vec::new() };
        let mut reader = scan.create_reader()?;
        while let Some(batch) = reader.next_batch()? {
            let (file_index, is_last_in_morsel) = (batch.file_index, batch.is_last_in_morsel);
            if let Err(error) = self.process_batch(&batch, &mut worker) {
                self.has_failed.store(true, Relaxed);
                let file = self.files[file_index].source.file();
                file.check_unchanged()?;
                let error = error.in_file(file.name());
                let mut search_bytes = if batch.position.is_none() { CORRUPTION_SEARCH_BYTES } else { 0 };
                while search_bytes > 0 {
                    match reader.next_batch() {
                        Ok(Some(batch)) if batch.file_index == file_index => {
                            search_bytes = search_bytes.saturating_sub(batch.bytes.len())
                        }
                        Err(root_cause) if self.get_error_order(&root_cause) < self.get_error_order(&error) => {
                            return Err(root_cause);
                        }
                        _ => break,
                    }
                }
                return Err(error);
            }
            if is_last_in_morsel && self.has_failed.load(Relaxed) {
                break;
            }
        }
        Ok(worker.inferred)
    }

    /// Returns a sort key in table order. An error about a whole file precedes those about its lines.
    fn get_error_order(&self, error: &Error) -> (bool, usize, u64) {
        let file_index = self.files.iter().position(|file| Some(file.source.file().name()) == error.file());
        (error.kind() == ErrorKind::Stopped, file_index.unwrap_or(0), error.line().unwrap_or(0))
    }

    fn process_batch(&self, batch: &RowBatch<'_>, worker: &mut WorkerState) -> Result<()> {
        let is_utf8 = |text| simdutf8::basic::from_utf8(text).is_ok();
        let (file_index, all_valid) = (batch.file_index, is_utf8(batch.bytes));
        worker.inferred.context.sequence_number.0 = batch.morsel_index;
        for (line, line_number) in self.endings[file_index].split_lines(batch.bytes).zip(batch.first_line..) {
            if !all_valid && !is_utf8(line) {
                return Err(self.files[file_index].source.create_encoding_error().at_line(line_number));
            }
            let Some(Err(error)) = trim_line(line).map(|line| self.process_line(line, file_index, worker)) else {
                continue;
            };
            let (error, prefix) = (error.at_line(line_number), self.options.flag_prefix);
            match (error.kind(), self.options.input.bad_rows) {
                (ErrorKind::Data, BadRows::Skip) => {
                    worker.inferred.first_skipped.get_or_insert(((file_index, line_number), error));
                }
                (ErrorKind::Data, _) if worker.inferred.row_count == 0 && line_number == 1 => {
                    return Err(error.remedy(format!(
                        "if the file is not JSON Lines, give --{prefix}format; --{prefix}bad-rows skip leaves out bad lines"
                    )));
                }
                (ErrorKind::Data, _) => {
                    return Err(error.remedy(format!("fix the line, or leave it out with --{prefix}bad-rows skip")));
                }
                _ => return Err(error),
            }
        }
        Ok(())
    }

    #[inline]
    fn process_line(&self, line: &[u8], file_index: usize, worker: &mut WorkerState) -> Result<()> {
        let WorkerState { parser, inferred, last_file_indexes } = worker;
        let InferenceResult { fields, context, .. } = inferred;
        let tokens = parser.parse(line, |name| {
            let field_index = fields.get_or_insert(name, context)?;
            if field_index == MAX_COLUMNS {
                return Err(create_field_limit_error());
            }
            if field_index == last_file_indexes.len() {
                context.charge(LineParser::FIELD_BYTES + 2 * size_of::<usize>())?;
                last_file_indexes.push(usize::MAX);
            }
            Ok(field_index as u32)
        })?;
        let null_words = &self.options.input.null;
        for token in tokens {
            let (field, json) = (&mut fields.list[token.field_index as usize], token.get_json(line));
            if std::mem::replace(&mut last_file_indexes[token.field_index as usize], file_index) != file_index {
                field.first_seen.get_or_insert_with(|| context.next_sequence_number());
                field.files.insert(file_index, context)?;
            }
            let is_null_word = !null_words.is_empty()
                && matches!(token.class, ValueClass::Plain | ValueClass::Escaped)
                && with_text(token.class, json, |text| null_words.iter().any(|word| word.as_bytes() == text));
            if !is_null_word {
                field.observed_type.add_value(token.class, json, context)?;
            }
        }
        inferred.row_count += 1;
        inferred.total_row_bytes += line.len() as u64;
        inferred.min_row_bytes = inferred.min_row_bytes.min(line.len());
        Ok(())
    }
}
