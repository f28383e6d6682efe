//! Opens delimited files as one table.

use std::sync::Arc;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::{RuntimeEnv, prefetch_heads};
use spilljoin_types::{BadRows, Column, DataType, MAX_COLUMNS, ReadOptions, SchemaUnifier, TableProvider};

use crate::delimited::{DelimitedSyntax, FileSyntax, Kernel};
use crate::layout::FileLayout;
use crate::scan::limit_messages;
use crate::{Messages, TextFile, TextSource, TextTable};

/// Upper bound on the bytes that adding a field to the schema takes, besides copies of its name.
const FIELD_BYTES: usize = 512;

/// Opens `sources` as one table: detects each file's delimiter and header, and unifies their columns by name.
pub fn open_delimited(
    sources: Vec<TextSource>,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    open_delimited_with(Kernel::best(), sources, options, env)
}

/// [`open_delimited`] with the given `kernel`, for tests, fuzzing and benchmarks.
pub fn open_delimited_with(
    kernel: Kernel,
    sources: Vec<TextSource>,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    check_characters(options)?;
    if options.input.header && options.input.no_header {
        let prefix = options.flag_prefix;
        return Err(
            Error::usage(format!("--{prefix}header cannot go with --{prefix}no-header")).remedy("give one of them")
        );
    }
    let mut files = Vec::new();
    let mut file_syntaxes = Vec::<FileSyntax>::new();
    let mut notes = Vec::new();
    let mut warnings = Vec::new();
    let (mut unifier, mut reservation) = (SchemaUnifier::default(), env.memory_pool.reserve(0, "a header")?);
    for (source, _prefetch) in prefetch_heads(sources, |source| Some(source.file()), env) {
        let FileLayout { mut tokenizer, names, start, long_row_bytes, header_rows, note, warning } =
            FileLayout::detect(&source, options, env)?;
        let (name, field_count) = (source.file().name(), names.len().max(1));
        notes.extend(note.map(|note| format!("{}: {note}", format_for_message(name))));
        warnings.extend(warning.map(|warning| format!("{}: {warning}", format_for_message(name))));
        let field_bytes: usize = names.iter().map(|name| FIELD_BYTES + 5 * name.len()).sum();
        let reserved = reservation
            .grow_to(unifier.get_memory_bytes() + field_bytes, &format!("a header of {field_count} columns"));
        reserved.map_err(|error| error.in_file(name))?;
        let mapping_index = unifier.add_file(name, create_columns(names))?;
        if options.input.bad_rows == BadRows::Skip {
            tokenizer.quoted_field_limit = field_count;
        }
        // Consecutive files with equal headers share one copy.
        let previous_rows =
            file_syntaxes.last().map(|file_syntax| &file_syntax.header_rows).filter(|rows| ***rows == *header_rows);
        let header_rows = previous_rows.cloned().unwrap_or_else(|| header_rows.into());
        let is_quoting_assumed = options.input.quote.is_none() && tokenizer.dialect.delimiter == b'\t';
        file_syntaxes.push(FileSyntax {
            source: source.clone(),
            tokenizer,
            field_count,
            mapping_index,
            header_rows,
            is_quoting_assumed,
        });
        files.push(TextFile { source, start, long_row_bytes });
    }
    if unifier.columns().is_empty() {
        let Some(first) = files.first().filter(|_| options.input.no_header) else {
            return Err(create_empty_table_error(&files, options));
        };
        unifier.add_file(first.source.file().name(), create_columns(get_headerless_names(options)))?;
    }
    let schema = unifier.finish();
    let warnings = [limit_messages(warnings), schema.list_warnings(&options.partition_columns)].concat();
    let messages = Messages { notes: limit_messages(notes), warnings };
    let field_count_range = file_syntaxes.iter().fold((usize::MAX, 1), |(min_count, max_count), file_syntax| {
        (file_syntax.field_count.min(min_count), file_syntax.field_count.max(max_count))
    });
    let syntax = DelimitedSyntax {
        file_syntaxes,
        field_mappings: schema.mappings.into_iter().map(|mapping| mapping.field_indexes).collect(),
        field_count_range,
        null_words: options.input.null.iter().map(|word| word.clone().into_bytes()).collect(),
        uses_null_marker: !options.input.no_backslash_null,
        bad_rows: options.input.bad_rows,
        flag_prefix: options.flag_prefix,
        field_count_source: match (options.input.no_header, &options.input.columns) {
            (false, _) => "the header",
            (true, None) => "the first row",
            (true, Some(_)) => "the list of columns",
        },
        kernel,
    };
    Ok(Box::new(TextTable::new(files, Arc::new(syntax), schema.columns, messages, options, env)?))
}

fn create_columns(names: Vec<String>) -> Vec<Column> {
    names.into_iter().map(|name| Column::new(name, DataType::DelimitedText)).collect()
}

/// Returns the column names of a headerless table with no rows: those given, or the numbers up to the highest key.
fn get_headerless_names(options: &ReadOptions) -> Vec<String> {
    options.input.columns.clone().unwrap_or_else(|| {
        let key_names = options.list_key_names();
        let column_count = key_names.filter_map(|name| name.parse::<usize>().ok()).max().unwrap_or(1);
        (1..=column_count.clamp(1, MAX_COLUMNS)).map(|number| number.to_string()).collect()
    })
}

fn check_characters(options: &ReadOptions) -> Result<()> {
    let (prefix, quote) = (options.flag_prefix, options.input.quote.unwrap_or(Some(b'"')));
    let is_invalid = |byte: u8| !byte.is_ascii() || matches!(byte, b'\r' | b'\n');
    if options.input.delimiter.is_some_and(is_invalid)
        || quote.is_some_and(|quote| is_invalid(quote) || b" \t".contains(&quote))
    {
        return Err(Error::usage("a separator or quote must be an ASCII character, and no line break or blank quote")
            .remedy(format!("check --{prefix}delimiter and --{prefix}quote")));
    }
    if quote == Some(options.input.delimiter.unwrap_or(b',')) {
        return Err(Error::usage("the separator and the quote are the same character")
            .remedy(format!("check --{prefix}delimiter and --{prefix}quote")));
    }
    Ok(())
}

fn create_empty_table_error(files: &[TextFile], options: &ReadOptions) -> Error {
    let Some(first) = files.first() else { return Error::usage("a table needs at least one file") };
    let others = if files.len() > 1 { ", and so are the table's other files" } else { "" };
    let error = match options.input.skip {
        Some(skip @ 1..) => {
            Error::data(format!("the file is empty after --{}skip {skip}{others}", options.flag_prefix))
        }
        _ => Error::data(format!("the file is empty{others}")),
    };
    let remedy = format!("check what wrote it; if the table has no header, pass --{}no-header", options.flag_prefix);
    error.in_file(first.source.file().name()).remedy(remedy)
}
