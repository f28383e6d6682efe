//! Opens JSON Lines files as a table, and rejects other JSON layouts.

use std::sync::Arc;

use jiter::Jiter;
use spilljoin_common::{Error, KIB, Result};
use spilljoin_csv::{Messages, TextFile, TextSource, TextTable};
use spilljoin_storage::{RuntimeEnv, prefetch_heads};
use spilljoin_types::{DataType, MAX_COLUMNS, ReadOptions, ScanPosition, TableProvider};

use crate::inference::{create_field_limit_error, infer_schema};
use crate::lines::LineEnding;
use crate::row_parser::{InferredSchema, JsonSyntax};
use crate::schema::{get_empty_table_columns, unify_files};

const HEAD_BYTES: usize = 16 * KIB;

/// Returns whether a text that begins with `head` is JSON rather than delimited text.
pub fn looks_like_json(head: &[u8]) -> bool {
    let head = head.trim_ascii_start();
    let inner = head.strip_prefix(b"[").unwrap_or(head);
    head.trim_ascii_end() == b"[]" || Jiter::new(inner).next_object_bytes().is_ok()
}

/// Opens `sources` as one table, reading them once to infer the schema. A pipe is copied to a temporary file.
///
/// Of `options`, it uses `input.null`, `input.bad_rows`, `rejects`, `keys` and, if there are no rows, `input.columns`.
pub fn open_jsonl(sources: Vec<TextSource>, options: &ReadOptions, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
    let (mut files, mut endings) = (Vec::new(), Vec::new());
    for (mut source, _prefetch) in prefetch_heads(sources, |source| Some(source.file()), env) {
        env.cancellation.check()?;
        let head = source.head(HEAD_BYTES)?;
        check_layout(&head).map_err(|error| error.in_file(source.file().name()))?;
        source.spool()?;
        endings.push(LineEnding::detect(&head));
        files.push(TextFile { source, start: ScanPosition { offset: 0, line: 1 }, long_row_bytes: 0 });
    }
    let endings: Arc<[LineEnding]> = endings.into();
    let name = |file_index: usize| files.get(file_index).map_or("", |file| file.source.file().name());
    let mut inferred = infer_schema(&files, &endings, options, env)?;
    if inferred.fields.list.len() > MAX_COLUMNS {
        return Err(create_field_limit_error().in_file(name(0)));
    }
    let (unified, field_map) = unify_files(&inferred.fields, &files, &mut inferred.context)?;
    unified.check_keys(&options.keys)?;
    let messages = Messages { warnings: unified.list_warnings(&options.partition_columns), ..Messages::default() };
    let is_empty = inferred.row_count == 0 && inferred.first_skipped.is_none();
    let columns = if is_empty { get_empty_table_columns(options) } else { unified.columns };
    match (columns.len(), inferred.row_count, &inferred.first_skipped) {
        (0, 0, Some(((file_index, _), error))) => {
            let remedy = format!("every line is bad: check --{}format", options.flag_prefix);
            return Err(error.clone().in_file(name(*file_index)).remedy(remedy));
        }
        (0, 0, None) => {
            return Err(Error::data("the file is empty, so it has no columns")
                .in_file(name(0))
                .remedy(format!("name them with --{}columns", options.flag_prefix)));
        }
        (0, ..) => return Err(Error::data("no object has a field, so there are no columns").in_file(name(0))),
        _ => {}
    }
    let long_row_bytes = usize::try_from(2 * inferred.total_row_bytes / inferred.row_count.max(1)).unwrap_or(0);
    files.iter_mut().for_each(|file| file.long_row_bytes = long_row_bytes);
    // The reservation for the observed types now covers the columns and the field map.
    drop(inferred.fields);
    let schema = InferredSchema {
        column_count: columns.len(),
        float_columns: (0..columns.len()).filter(|index| columns[*index].data_type == DataType::Float).collect(),
        field_map,
        endings,
        null_words: options.input.null.iter().map(|word| word.clone().into_bytes()).collect(),
        min_row_bytes: inferred.min_row_bytes,
        has_bad_rows: inferred.first_skipped.is_some(),
        _reservation: inferred.context.reservation,
    };
    Ok(Box::new(TextTable::new(files, JsonSyntax(Arc::new(schema)), columns, messages, options, env)?))
}

/// Rejects a text whose first value is an array or spans lines, which skipping malformed lines cannot make a table.
fn check_layout(head: &[u8]) -> Result<()> {
    let (is_truncated, head) = (head.len() == HEAD_BYTES, head.trim_ascii_start());
    let mut json = Jiter::new(head);
    let valid_len = match json.next_skip() {
        Ok(()) => json.current_index(),
        // A truncated `head` may end inside a keyword or an escape.
        Err(error) if is_truncated && error.index + 12 >= head.len() => error.index.min(head.len()),
        Err(_) => return Ok(()),
    };
    match &head[..valid_len] {
        [b'[', ..] => Err(Error::data("this is a JSON array, not JSON Lines with an object on each line")
            .remedy("convert it, as with: jq -c '.[]' FILE")),
        [b'{', object @ ..] if object.trim_ascii_end().contains(&b'\n') => {
            Err(Error::data("this is pretty-printed JSON, not JSON Lines with an object on each line")
                .remedy("convert it, as with: jq -c . FILE"))
        }
        _ => Ok(()),
    }
}
