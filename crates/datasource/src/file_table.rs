//! Opens listed files as one table, in the format that they have.

use spilljoin_common::{Error, MIB, Result};
use spilljoin_csv::TextSource;
use spilljoin_parquet::ParquetFile;
use spilljoin_storage::{InputFile, RuntimeEnv, prefetch_heads};
use spilljoin_types::{Extensions, Format, Input, ReadOptions, TableProvider};

use crate::detect::detect_format;
use crate::listing::ListedFile;

/// An upper bound on the bytes that format detection reads from a pipe.
const MAX_PEEKED_BYTES: usize = MIB;

/// Opens `files`. Unless `options` sets a format, it is detected.
pub(crate) fn open_files(
    files: &[ListedFile<'_>],
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    let format = options.input.format;
    let inputs = files.iter().map(|file| (file.path, InputFile::open_listed(file.path, file.version, env)));
    // Detection would double the requests for objects whose footers show what they are.
    let is_listed_parquet = |file: &ListedFile<'_>| {
        let extensions = Extensions::from_path(file.path);
        file.version.is_some_and(|version| version.size > 0)
            && extensions.codec.is_none()
            && format.or(extensions.format()) == Some(Format::Parquet)
    };
    if files.iter().all(is_listed_parquet) {
        return spilljoin_parquet::open_parquet(
            inputs.map(|(_, input)| input).collect::<Result<Vec<_>>>()?,
            options,
            env,
        );
    }
    let mut sources = Vec::with_capacity(files.len());
    let mut first_format: Option<(Format, String)> = None;
    for ((path, input), _prefetch) in prefetch_heads(inputs, |(_, input)| input.as_ref().ok(), env) {
        env.cancellation.check()?;
        let source = TextSource::new(input?, options, env)?;
        match (&first_format, detect_format(&source, path, format, options.flag_prefix)?) {
            (None, found) => first_format = found.map(|found| (found, source.file().name().to_owned())),
            (Some((expected, first_name)), Some(found)) if get_format_family(found) != get_format_family(*expected) => {
                return Err(Error::data(format!(
                    "the files mix formats: this is {found}, and {first_name} is {expected}"
                ))
                .in_file(source.file().name())
                .remedy(format!("pick the files of one format with a quoted glob, such as '*.{expected}'")));
            }
            _ => {}
        }
        sources.push(source);
    }
    match first_format.map_or(Format::Csv, |(found, _)| found) {
        Format::Parquet => {
            let files = sources.into_iter().map(|source| open_parquet_file(source, options, env));
            spilljoin_parquet::open_parquet(files.collect::<Result<Vec<_>>>()?, options, env)
        }
        Format::Jsonl => spilljoin_json::open_jsonl(sources, options, env),
        Format::Csv | Format::Tsv => {
            let delimiter = options.input.delimiter.or((format == Some(Format::Tsv)).then_some(b'\t'));
            spilljoin_csv::open_delimited(
                sources,
                &ReadOptions { input: Input { delimiter, ..options.input.clone() }, ..options.clone() },
                env,
            )
        }
    }
}

/// Parquet is read from its footer, so a pipe is first copied to a temporary file.
fn open_parquet_file(source: TextSource, options: &ReadOptions, env: &RuntimeEnv) -> Result<ParquetFile> {
    match source.file().size() {
        Some(_) => Ok(source.into_file().into()),
        None if options.input.encoding.is_some() => {
            Err(Error::usage("a text encoding does not apply to piped Parquet")
                .in_file(source.file().name())
                .remedy("give it for the text input alone, with --left-encoding or --right-encoding"))
        }
        // After the pipe is drained, `head` returns exactly the bytes that detection consumed.
        None => ParquetFile::spool(source.file().clone(), || source.head(MAX_PEEKED_BYTES), env),
    }
}

/// Each delimited file has its own separator, so one table can mix CSV and TSV files.
fn get_format_family(format: Format) -> Format {
    if format == Format::Tsv { Format::Csv } else { format }
}
