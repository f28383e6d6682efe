//! Reads the footers of a table's files, and unifies their columns by name or projects them onto a given schema.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::Result;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{DataFile, ReadOptions, SchemaUnifier, TableProvider};

use super::categories::{SharedCategories, load_categories};
use super::file_schema::{FIELD_BYTES, Field, FileSchema};
use super::footer::{FOOTER, Footer, RowGroup};
use super::read_plan::prefetch_footers;
use super::table::ParquetTable;
use super::table_metadata::{FileMetadata, SchemaState, TableMetadata};
use super::table_schema::TableSchema;
use super::time_zone::restore_time_zone;
use crate::annotations::FileAnnotations;
use crate::file::ParquetFile;

/// Opens `files` as one table. Of `options`, it uses `keys` and `input.null`.
pub fn open_parquet(
    files: impl IntoIterator<Item = impl Into<ParquetFile>>,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    let mut state = OpenState::default();
    let mut table = TableMetadata::read(files.into_iter().map(|file| Ok(file.into())), &mut state, options, env)?;
    let unified = state.unifier.finish();
    unified.check_keys(&options.keys)?;
    for schema in &mut table.schemas {
        let field_indexes = &unified.mappings[schema.mapping_index].field_indexes;
        schema.field_indexes = field_indexes.iter().map(|index| index.map(|index| index as usize)).collect();
    }
    let warnings = unified.list_warnings(&options.partition_columns);
    table.columns = unified.columns;
    if table.schemas.len() > 1 {
        for (index, column) in table.columns.iter_mut().enumerate() {
            let fields = table
                .schemas
                .iter()
                .filter_map(|schema| Some(&schema.file_schema.fields[schema.field_indexes[index]?]));
            restore_time_zone(column, fields.map(|field| &*field.native));
        }
    }
    Ok(table.into_table(warnings))
}

/// Opens `files`, of which there may be none, as a table with exactly the columns of `schema`. A column or a struct member
/// that a file lacks is null. Of `options`, it uses `input.null`.
pub fn open_parquet_with_schema(
    files: impl IntoIterator<Item = Result<impl Into<ParquetFile>>>,
    schema: &TableSchema,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    let mut state = OpenState { table_schema: Some(schema), ..OpenState::default() };
    let mut table = TableMetadata::read(files.into_iter().map(|file| file.map(Into::into)), &mut state, options, env)?;
    table.charge(schema.get_memory_bytes())?;
    table.columns = schema.columns().to_vec();
    Ok(table.into_table(Vec::new()))
}

/// The state accumulated from the files opened so far.
#[derive(Default)]
struct OpenState<'a> {
    /// If present, it replaces `unifier` and the annotations of columns.
    table_schema: Option<&'a TableSchema>,
    schemas: HashMap<(Vec<u8>, Vec<bool>, FileAnnotations), usize>,
    has_multiple_files: bool,
    categories: SharedCategories,
    unifier: SchemaUnifier,
}

impl TableMetadata {
    /// Reads the footers of `files`. The caller sets the columns.
    fn read(
        files: impl Iterator<Item = Result<ParquetFile>>,
        state: &mut OpenState<'_>,
        options: &ReadOptions,
        env: &RuntimeEnv,
    ) -> Result<Self> {
        let mut table = Self {
            columns: Vec::new(),
            schemas: Vec::new(),
            files: Vec::new(),
            null_words: options.input.null.iter().map(|word| word.clone().into_bytes()).collect(),
            reservation: env.memory_pool.reserve(0, FOOTER)?,
            env: env.clone(),
        };
        let mut open_result = Ok(());
        let files = files.map_while(|file| file.map_err(|error| open_result = Err(error)).ok()).fuse();
        let mut files = prefetch_footers(files, env)?.peekable();
        while let Some((file, _prefetch)) = files.next() {
            env.cancellation.check()?;
            state.has_multiple_files |= files.peek().is_some();
            table.add_file(file.clone(), state).map_err(|error| error.in_file(file.input.name()))?;
        }
        drop(files);
        open_result.map(|()| table)
    }

    fn into_table(self, warnings: Vec<String>) -> Box<dyn TableProvider> {
        let to_data_file =
            |entry: &FileMetadata| DataFile { file: entry.file.input.clone(), is_seekable: false, has_lines: false };
        Box::new(ParquetTable {
            files: self.files.iter().map(to_data_file).collect(),
            metadata: Arc::new(self),
            warnings,
        })
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.reservation.grow_to(self.reservation.bytes() + bytes, "the metadata of the Parquet files")
    }

    fn add_file(&mut self, file: ParquetFile, state: &mut OpenState<'_>) -> Result<()> {
        let (mut footer, _reservation) = Footer::read(&file, &self.env)?;
        if state.table_schema.is_some() {
            footer.annotations.columns.clear();
        }
        let (total_depth, path_bytes) = footer.schema_size;
        // The schema's lookup key and its `FileSchema` each hold a copy of the annotations.
        let annotation_bytes = 2 * footer.annotations.get_memory_bytes();
        let schema_bytes = footer.schema.len() + total_depth * FIELD_BYTES + 8 * path_bytes + annotation_bytes;
        let category_state = (state.has_multiple_files, &mut state.categories);
        let category_bytes = load_categories(&mut footer, schema_bytes, &file, category_state, &self.env)?;
        let Footer { schema, row_groups, has_column_order, misorders_decimals, annotations, .. } = footer;
        self.charge(2 * size_of::<FileMetadata>() + row_groups.len() * size_of::<RowGroup>())?;
        let schema_key = (schema, has_column_order, annotations);
        let schema = match state.schemas.get(&schema_key) {
            Some(schema) => {
                if state.table_schema.is_none() {
                    state.unifier.count_repeated_file(self.schemas[*schema].mapping_index);
                }
                *schema
            }
            None => {
                self.charge(schema_bytes + category_bytes + 32 * state.unifier.columns().len())?;
                let mut file_schema = FileSchema::new(&schema_key.0, &schema_key.2)?;
                let (mapping_index, field_indexes) = match state.table_schema {
                    Some(table_schema) => {
                        self.charge(table_schema.get_memory_bytes())?;
                        (0, table_schema.project_file(&mut file_schema)?)
                    }
                    None => {
                        let columns = file_schema.fields.iter().map(Field::to_column).collect();
                        (state.unifier.add_file(file.input.name(), columns)?, Vec::new())
                    }
                };
                let (buffer_sizes, has_column_order) =
                    (Mutex::new(vec![None; file_schema.leaves.len()]), schema_key.1.clone());
                state.schemas.insert(schema_key, self.schemas.len());
                self.schemas.push(SchemaState {
                    file_schema,
                    mapping_index,
                    field_indexes,
                    has_column_order,
                    buffer_sizes,
                    max_metadata_bytes: 0,
                });
                self.schemas.len() - 1
            }
        };
        let max_bytes = &mut self.schemas[schema].max_metadata_bytes;
        *max_bytes = row_groups.iter().map(RowGroup::get_metadata_bytes).fold(*max_bytes, usize::max);
        self.files.push(FileMetadata { file, schema_index: schema, row_groups, misorders_decimals });
        Ok(())
    }
}
