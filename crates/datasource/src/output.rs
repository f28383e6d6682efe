//! Selects and creates the sink for an output path.

use std::path::Path;
use std::sync::Arc;

use spilljoin_common::{Error, Result};
use spilljoin_json::JsonRowEncoder;
use spilljoin_parquet::ParquetFormat;
use spilljoin_storage::{RuntimeEnv, get_output_name};
use spilljoin_types::{Column, Dialect, Extensions, Format, ParquetCompression, SinkFile, TableSink};

use crate::text_sink::{Syntax, TextFormat, TextSink};

/// Options for writing an output.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions {
    /// Overrides the extension's format.
    pub format: Option<Format>,
    /// Overrides the separator of CSV or TSV.
    pub delimiter: Option<u8>,
    /// The codec of all Parquet pages.
    pub parquet_compression: Option<ParquetCompression>,
    /// The bytes that the sink may use for Parquet row groups, and for the open files and buffers of a directory.
    pub memory_bytes: usize,
}

impl WriteOptions {
    /// Returns the default options for a sink that may use `memory_bytes`.
    pub const fn new(memory_bytes: usize) -> Self {
        Self { format: None, delimiter: None, parquet_compression: None, memory_bytes }
    }
}

/// Extensions of formats that spilljoin cannot write. They are rejected, because CSV under such a name would be
/// misleading.
const UNSUPPORTED_EXTENSIONS: [&str; 13] =
    ["xlsx", "xls", "ods", "zip", "xz", "bz2", "lz4", "7z", "tar", "tgz", "arrow", "avro", "orc"];
/// A text writer may buffer the memory budget divided by this.
const TEXT_BUFFER_DIVISOR: usize = 128;

/// Returns the format of an output at `path`: `requested_format`, else that of its extension, else CSV.
pub fn get_output_format(path: &Path, requested_format: Option<Format>) -> Format {
    requested_format.or(Extensions::from_path(path).format()).unwrap_or(Format::Csv)
}

/// Creates the sink for a table at `path`, without creating the file. The extension of `path` selects the format and
/// compression; the default is uncompressed CSV. The caller opens the sink, and commits its file once it is finished.
pub fn create_sink(
    path: &Path,
    columns: &[Column],
    options: &WriteOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableSink>> {
    let format = FileFormat::new(path, columns, options, get_text_buffer_bytes(env))?;
    Ok(format.create_sink(SinkFile::new(get_output_name(path)), options.memory_bytes, env))
}

/// Returns the buffer size for a thread that has one text writer.
pub(crate) fn get_text_buffer_bytes(env: &RuntimeEnv) -> usize {
    env.memory_pool.limit_bytes() / TEXT_BUFFER_DIVISOR
}

/// The format, compression and columns of an output's files.
pub(crate) enum FileFormat {
    Text(Arc<TextFormat>),
    Parquet(ParquetFormat),
}

impl FileFormat {
    /// Validates `options` for an output at `path`. A text writer will buffer about `text_buffer_bytes`.
    pub fn new(path: &Path, columns: &[Column], options: &WriteOptions, text_buffer_bytes: usize) -> Result<Self> {
        let add_name = |error: Error| error.in_file(get_output_name(path));
        let reject = |cause: &str, remedy: &str| Err(add_name(Error::usage(cause).remedy(remedy)));
        let extensions = Extensions::from_path(path);
        if options.format.is_none() && UNSUPPORTED_EXTENSIONS.contains(&extensions.inner.as_str()) {
            let remedy = "use .csv, .tsv, .jsonl or .parquet; the first three may be followed by .gz or .zst";
            return reject(&format!("spilljoin does not write .{} files", extensions.inner), remedy);
        }
        let delimited = |delimiter| Syntax::Delimited(Dialect { delimiter, ..Dialect::CSV });
        let syntax = match (get_output_format(path, options.format), options.delimiter) {
            (format @ (Format::Jsonl | Format::Parquet), Some(_)) => {
                return reject(&format!("{format} output has no separator"), "leave out --output-delimiter");
            }
            (_, Some(b'"' | b'\n' | b'\r' | 0x80..)) => {
                let cause = "the separator must be an ASCII character other than a double quote or a line break";
                return reject(cause, "give --output-delimiter another");
            }
            (Format::Parquet, _) if extensions.codec.is_some() => {
                return reject("Parquet is compressed inside the file", "end the name with .parquet");
            }
            (Format::Parquet, _) => {
                return ParquetFormat::new(columns, options.parquet_compression).map(Self::Parquet).map_err(add_name);
            }
            (format, _) if options.parquet_compression.is_some() => {
                let cause = format!("--parquet-compression does not apply to {format} output");
                return reject(&cause, "leave it out, or write Parquet with --output-format parquet");
            }
            (Format::Jsonl, _) => Syntax::Json(JsonRowEncoder::new(columns).map_err(add_name)?),
            (_, None) if let (None, Some(delimiter)) = (options.format, extensions.delimiter()) => delimited(delimiter),
            (Format::Csv, delimiter) => delimited(delimiter.unwrap_or(b',')),
            (Format::Tsv, delimiter) => delimited(delimiter.unwrap_or(b'\t')),
        };
        Ok(Self::Text(TextFormat::new(syntax, extensions.codec, columns, text_buffer_bytes)?.into()))
    }

    /// Returns whether its sinks use their `row_group_bytes`.
    pub fn has_row_groups(&self) -> bool {
        matches!(self, Self::Parquet(_))
    }

    pub fn create_sink(&self, file: SinkFile, row_group_bytes: usize, env: &RuntimeEnv) -> Box<dyn TableSink> {
        match self {
            Self::Text(format) => Box::new(TextSink::new(file, format.clone())),
            Self::Parquet(format) => format.create_sink(file, row_group_bytes, env),
        }
    }
}
