//! Moves the column readers of a row group past rows that the scan does not read.

use std::ops::Range;

use spilljoin_common::Result;

use super::column_readers::ColumnReaders;
use super::file_schema::FileSchema;
use super::page_loader::PageLoader;
use super::reader_plan::ReaderPlan;

/// Moves `columns` from the start of `rows` to their end, which must be a row of the row group. Of a flat column, only
/// the headers of the pages in between are read. Nested and spilled columns are decoded.
pub fn skip_rows(
    rows: Range<u64>,
    (columns, loader): (&mut ColumnReaders, &mut PageLoader),
    file_schema: &FileSchema,
    plan: &ReaderPlan,
) -> Result<()> {
    columns.selection.select_none(rows.end, 0);
    for (field_index, leaves) in &columns.fields {
        let field = &file_schema.fields[*field_index];
        for index in leaves.clone() {
            // A deferred leaf follows the selection.
            if columns.is_deferred(index) {
                continue;
            }
            let leaf = &mut columns.leaves[index];
            let skipped = if field.is_flat() && !plan.is_spilled(&plan.buffer_sizes[index]) {
                leaf.skip_to_entry(rows.end, loader)
            } else {
                leaf.skip_rows(rows.end - rows.start, loader)
            };
            skipped.map_err(|error| field.convert_error(error))?;
        }
    }
    Ok(())
}
