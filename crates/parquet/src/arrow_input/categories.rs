//! Takes the categories of dictionary columns from the first record batch, so that an output keeps their order.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType as ArrowType, Schema};
use spilljoin_common::{Error, Result, format_for_message};

use super::queue::BatchQueue;
use crate::annotations::FileAnnotations;
use crate::annotations::arrow::widen_dictionaries;
use crate::read::categories::{MAX_CATEGORY_BYTES, MAX_CATEGORY_COUNT};
use crate::read::file_schema::FileSchema;

/// Adds categories to the text dictionaries of `annotations` that are ordered, or whose first batch has all `row_count`
/// rows. Any other dictionary may differ between batches, so it becomes unordered and its index type is widened.
pub fn load_categories(
    schema: &Schema,
    row_count: Option<u64>,
    queue: &mut BatchQueue,
    annotations: &mut FileAnnotations,
) -> Result<()> {
    let mut unordered_bytes = 0;
    for (index, field) in schema.fields().iter().enumerate() {
        let Some(is_ordered) = field.dict_is_ordered() else { continue };
        if queue.buffered.is_empty() && (is_ordered || row_count.is_some()) {
            queue.buffer_batch()?;
        }
        if let Some(batch) = queue.buffered.front()
            && (is_ordered || row_count == Some(batch.num_rows() as u64))
            && let Some(categories) = encode_dictionary(batch.column(index))
            && let Some(column) = annotations.columns.get_mut(field.name())
        {
            // Every output row group repeats the categories, so unordered ones share one limit.
            unordered_bytes += if is_ordered { 0 } else { categories.len() };
            column.categories = (is_ordered || unordered_bytes <= MAX_CATEGORY_BYTES).then_some(categories);
        }
    }
    for column in annotations.columns.values_mut().filter(|column| column.categories.is_none()) {
        column.arrow = column.arrow.as_ref().map(widen_dictionaries);
    }
    Ok(())
}

/// Fails if `batch` changes the categories of the column at `index`.
pub fn check_categories(batch: &RecordBatch, index: usize, schema: &FileSchema) -> Result<()> {
    let field = &schema.fields[index];
    let expected = &field.native.annotations.categories;
    if expected.is_none() || *expected == encode_dictionary(batch.column(index)) {
        return Ok(());
    }
    let name = format_for_message(&field.name);
    Err(Error::data(format!("the ordered categories of column \"{name}\" differ between record batches"))
        .remedy("give all batches one dictionary, or cast the column to text"))
}

/// Returns the values of a dictionary `array` in the plain encoding, if they are text and within the limits.
fn encode_dictionary(array: &dyn Array) -> Option<Arc<[u8]>> {
    let values = array.as_any_dictionary_opt()?.values();
    if values.is_empty() || values.len() > MAX_CATEGORY_COUNT {
        return None;
    }
    let categories: Vec<_> = match values.data_type() {
        ArrowType::Utf8 => values.as_string::<i32>().iter().collect(),
        ArrowType::LargeUtf8 => values.as_string::<i64>().iter().collect(),
        ArrowType::Utf8View => values.as_string_view().iter().collect(),
        _ => return None,
    };
    let (mut encoded, mut distinct) = (Vec::new(), std::collections::HashSet::new());
    for category in categories {
        let category = category.filter(|category| distinct.insert(*category))?;
        if encoded.len() + size_of::<u32>() + category.len() > MAX_CATEGORY_BYTES {
            return None;
        }
        encoded.extend_from_slice(&(category.len() as u32).to_le_bytes());
        encoded.extend_from_slice(category.as_bytes());
    }
    Some(encoded.into())
}
