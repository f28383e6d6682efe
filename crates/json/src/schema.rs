//! Unifies the inferred fields of each file into the table's columns.

use std::collections::HashMap;

use spilljoin_common::Result;
use spilljoin_csv::TextFile;
use spilljoin_types::{Column, DataType, ReadOptions, SchemaUnifier, UnifiedSchema};

use crate::context::InferenceContext;
use crate::observed_type::{ObservedField, ObservedFields, ObservedType};

/// Maps fields to columns. The mapping can depend on the file when names differ in case.
#[derive(Default)]
pub(crate) struct FieldMap {
    /// The index of each exact field name.
    pub field_indexes: HashMap<String, u32>,
    /// For each file, its index in `mappings`.
    pub file_mappings: Vec<usize>,
    /// For each distinct set of fields, the field index and column index of each member.
    pub mappings: Vec<Vec<(u32, u32)>>,
}

/// Returns the schema of `files`, whose rows have `fields`. `context` is charged for the field map.
pub(crate) fn unify_files(
    fields: &ObservedFields,
    files: &[TextFile],
    context: &mut InferenceContext,
) -> Result<(UnifiedSchema, FieldMap)> {
    let fields = fields.list_in_order();
    let mut unifier = SchemaUnifier::default();
    // For each distinct list of field indexes, its index in `FieldMap::mappings` and the unifier's mapping index.
    let mut mapping_indexes = HashMap::<Vec<u32>, (usize, usize)>::new();
    let mut file_mappings = Vec::with_capacity(files.len());
    let mut charged_bytes = 0;
    for (file_index, file) in files.iter().enumerate() {
        let present = fields.iter().zip(0..).filter(|(field, _)| field.files.contains(file_index));
        let field_indexes: Vec<u32> = present.clone().map(|(_, index)| index).collect();
        if let Some((index, unified_index)) = mapping_indexes.get(&field_indexes) {
            unifier.count_repeated_file(*unified_index);
            file_mappings.push(*index);
            continue;
        }
        let columns = present.map(|(field, _)| Column::new(&*field.name, DataType::Null)).collect();
        let unified_index = unifier.add_file(file.source.file().name(), columns)?;
        context.charge(field_indexes.len() * size_of::<(u32, u32)>())?;
        context
            .charge(unifier.get_memory_bytes() - std::mem::replace(&mut charged_bytes, unifier.get_memory_bytes()))?;
        file_mappings.push(mapping_indexes.len());
        mapping_indexes.insert(field_indexes, (mapping_indexes.len(), unified_index));
    }
    let mut schema = unifier.finish();
    context.reservation.shrink_to(context.reservation.bytes() - charged_bytes);
    let mut mappings = vec![Vec::new(); mapping_indexes.len()];
    for (field_indexes, (index, unified_index)) in mapping_indexes {
        let positions = schema.mappings[unified_index].field_indexes.iter().zip(0..);
        let find_field = |(position, column): (&Option<u32>, u32)| Some((field_indexes[(*position)? as usize], column));
        mappings[index] = positions.filter_map(find_field).collect();
    }
    assign_data_types(&mut schema.columns, &fields, &mappings, context)?;
    context.charge(fields.iter().map(|field| field.name.len()).sum())?;
    let field_indexes = fields.iter().map(|field| field.name.to_string()).zip(0..).collect();
    Ok((schema, FieldMap { field_indexes, file_mappings, mappings }))
}

/// Sets the type of each of `columns` by merging the observed types of the `fields` that `mappings` match to it.
///
/// Unifying the fields' data types would lose what only an [`ObservedType`] records, such as integers that a float
/// would round.
fn assign_data_types(
    columns: &mut [Column],
    fields: &[&ObservedField],
    mappings: &[Vec<(u32, u32)>],
    context: &mut InferenceContext,
) -> Result<()> {
    let initial_bytes = context.reservation.bytes();
    let pair_count: usize = mappings.iter().map(Vec::len).sum();
    context.charge(pair_count * size_of::<(u32, u32)>())?;
    let mut pairs = Vec::with_capacity(pair_count);
    pairs.extend(mappings.iter().flatten().map(|(field, column)| (*column, *field)));
    pairs.sort_unstable();
    pairs.dedup();
    for column_pairs in pairs.chunk_by(|left, right| left.0 == right.0) {
        let get_observed_type = |(_, field): &(u32, u32)| &fields[*field as usize].observed_type;
        columns[column_pairs[0].0 as usize].data_type = match column_pairs {
            [pair] => get_observed_type(pair).data_type(),
            _ => {
                let mut merged = ObservedType::default();
                column_pairs.iter().try_for_each(|pair| merged.merge(get_observed_type(pair), context))?;
                merged.data_type()
            }
        };
    }
    context.reservation.shrink_to(initial_bytes);
    Ok(())
}

/// Returns the columns of a table with no rows: those that the options name, or else those of its keys.
pub(crate) fn get_empty_table_columns(options: &ReadOptions) -> Vec<Column> {
    let mut names = options.input.columns.clone().unwrap_or_default();
    for key in &options.keys {
        let key_names =
            if key.referenced_columns.is_empty() { std::slice::from_ref(&key.text) } else { &key.referenced_columns };
        if !key.matches_header(names.iter().map(String::as_str)) {
            let new_names: Vec<_> = key_names.iter().filter(|name| !names.contains(name)).cloned().collect();
            names.extend(new_names);
        }
    }
    names.into_iter().map(|name| Column::new(name, DataType::Null)).collect()
}
