//! Reads the categories of dictionary columns. Arrow stores their order, and unused ones, nowhere but in the dictionary page.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::Field;
use spilljoin_common::{KIB, Result};
use spilljoin_storage::RuntimeEnv;

use super::file_schema::FileSchema;
use super::footer::{ColumnChunk, FOOTER, Footer, RowGroup};
use super::page_loader::{PAGE_PURPOSE, PageLoader, get_codec_bytes};
use super::pages::PageCursor;
use crate::annotations::arrow::widen_dictionaries;
use crate::file::ParquetFile;
use crate::format::{DICTIONARY_PAGE, PLAIN_DICTIONARY, RLE_DICTIONARY};
use crate::write::PlainStrings;

/// The limits of a list of categories. A longer one loses its order.
pub const MAX_CATEGORY_BYTES: usize = 64 * KIB;
pub const MAX_CATEGORY_COUNT: usize = 4096;
/// The page headers of a remote chunk are read through a window of this size.
const CHUNK_WINDOW_BYTES: usize = 768 * KIB;

/// For each column name, the categories of all files so far; `None` once they are known to differ.
pub type SharedCategories = HashMap<String, Option<Arc<[u8]>>>;

/// A dictionary column whose row groups have had equal dictionaries so far.
struct Candidate<'a> {
    name: &'a str,
    leaf_index: usize,
    is_ordered: bool,
    categories: Option<Arc<[u8]>>,
}

/// Adds the categories of dictionary columns to the annotations of `footer`, and returns their bytes. `schema_bytes` is
/// the memory of the file's [`FileSchema`].
///
/// A column has categories only if all its row groups, and all earlier files in `shared`, have the same dictionary.
/// Every other dictionary becomes unordered, and its index type is widened so that it fits the values of all row
/// groups. Nested dictionaries are not read, nor are the unordered ones of a table that `has_multiple_files`.
pub fn load_categories(
    footer: &mut Footer,
    schema_bytes: usize,
    file: &ParquetFile,
    (has_multiple_files, shared): (bool, &mut SharedCategories),
    env: &RuntimeEnv,
) -> Result<usize> {
    let get_is_ordered = |name: &str| {
        let is_ordered = footer.annotations.columns.get(name)?.arrow.as_ref().and_then(Field::dict_is_ordered)?;
        ((is_ordered || !has_multiple_files) && shared.get(name) != Some(&None)).then_some(is_ordered)
    };
    let mut category_bytes = 0;
    if let Some(metadata_bytes) = footer.row_groups.iter().map(RowGroup::get_metadata_bytes).max()
        && footer.annotations.columns.keys().any(|name| get_is_ordered(name).is_some())
    {
        let (file, mut metadata_buffer) = (file.reopen()?, Vec::new());
        let mut reservation = env.memory_pool.reserve(schema_bytes + metadata_bytes, FOOTER)?;
        metadata_buffer.reserve_exact(metadata_bytes);
        let file_schema = FileSchema::new(&footer.schema, &footer.annotations)?;
        let mut candidates = Vec::new();
        for field in file_schema.fields.iter().filter(|field| field.is_flat()) {
            let leaf_index = field.node.leaves.start;
            if let Some(is_ordered) = get_is_ordered(&field.name)
                && file_schema.leaves[leaf_index].primitive.width.is_none()
            {
                candidates.push(Candidate { name: &field.name, leaf_index, is_ordered, categories: None });
            }
        }
        let names: Vec<_> = candidates.iter().map(|candidate| candidate.name).collect();
        let mut loaded_bytes = 0;
        for row_group in &footer.row_groups {
            if candidates.is_empty() {
                break;
            }
            let chunks = row_group.read_column_chunks(&file, file_schema.leaves.len(), &mut metadata_buffer)?;
            for mut candidate in std::mem::take(&mut candidates) {
                let chunk = &chunks[candidate.leaf_index];
                let is_consistent = match (read_dictionary(&file, chunk, env)?, &candidate.categories) {
                    (None, _) => chunk.null_count == Some(chunk.value_count),
                    (Some(dictionary), Some(categories)) => dictionary == *categories,
                    // Every output row group repeats the categories, so unordered ones share one limit.
                    (Some(dictionary), None)
                        if candidate.is_ordered || loaded_bytes + dictionary.len() <= MAX_CATEGORY_BYTES =>
                    {
                        loaded_bytes += dictionary.len();
                        reservation.grow_to(schema_bytes + metadata_bytes + loaded_bytes, FOOTER)?;
                        candidate.categories = Some(dictionary);
                        shared.get(candidate.name).is_none_or(|earlier| *earlier == candidate.categories)
                    }
                    (Some(_), None) => false,
                };
                candidates.extend(is_consistent.then_some(candidate));
            }
        }
        shared.extend(names.into_iter().map(|name| (name.to_owned(), None)));
        for Candidate { name, categories, .. } in candidates {
            category_bytes += categories.as_ref().map_or(0, |categories| categories.len());
            shared.insert(name.to_owned(), categories.clone());
            if let Some(annotations) = footer.annotations.columns.get_mut(name) {
                annotations.categories = categories;
            }
        }
    }
    for annotations in footer.annotations.columns.values_mut().filter(|annotations| annotations.categories.is_none()) {
        annotations.arrow = annotations.arrow.as_ref().map(widen_dictionaries);
    }
    Ok(category_bytes)
}

/// Returns the dictionary of a `chunk` of text, if it has all the chunk's values. A corrupt page gives `None`, and is
/// reported by the scan that needs it.
fn read_dictionary(file: &ParquetFile, chunk: &ColumnChunk<'_>, env: &RuntimeEnv) -> Result<Option<Arc<[u8]>>> {
    let buffer_bytes = 2 * MAX_CATEGORY_BYTES + get_codec_bytes(chunk.codec, MAX_CATEGORY_BYTES);
    let mut workspace = PageLoader::new(file.clone(), 0, env.memory_pool.reserve(buffer_bytes, PAGE_PURPOSE)?);
    let _prefetch = file.input.prefetch(chunk.get_byte_range(u64::MAX, file), CHUNK_WINDOW_BYTES);
    let mut read_page = || {
        let mut pages = PageCursor::new(chunk).ok()?;
        let page = workspace.next_page(&mut pages).ok()??;
        if page.page_type != DICTIONARY_PAGE
            || page.uncompressed_bytes > MAX_CATEGORY_BYTES
            || page.value_count > MAX_CATEGORY_COUNT
        {
            return None;
        }
        // A writer falls back to the plain encoding when the dictionary changes within a row group.
        while let Some(data_page) = workspace.next_page(&mut pages).ok()? {
            if !matches!(data_page.encoding, PLAIN_DICTIONARY | RLE_DICTIONARY) {
                return None;
            }
        }
        let mut body = vec![0; page.uncompressed_bytes];
        workspace.load_page(&page, &mut body).ok()?;
        let is_valid = PlainStrings(&body).all(|(category, _)| str::from_utf8(category).is_ok());
        (is_valid && page.value_count > 0 && PlainStrings(&body).count() == page.value_count).then(|| body.into())
    };
    Ok(read_page())
}
