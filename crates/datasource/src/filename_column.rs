//! `--filename-column`: a last text column that has the name of each row's file.

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, DataFile, DataType, ReadOptions, TableProvider, Value, find_column};

use crate::partitioned_table::{PartitionedSchema, PartitionedTable, encode_partition_value, remove_partition_keys};

/// The memory of one file's value, excluding its name.
const VALUE_OVERHEAD_BYTES: usize = 128;

/// Returns the options with which to open the table for [`add_filename_column`], whose keys lack that column.
pub(crate) fn remove_filename_key(options: &ReadOptions) -> ReadOptions {
    let names = options.input.filename_column.iter().map(String::as_str);
    let keys = remove_partition_keys(&options.keys, |name| !find_column(names.clone(), name).is_empty());
    ReadOptions { keys, ..options.clone() }
}

/// Returns `table` with the filename column of `options`, if there is one.
pub(crate) fn add_filename_column(
    table: Box<dyn TableProvider>,
    options: &ReadOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableProvider>> {
    let Some(name) = &options.input.filename_column else { return Ok(table) };
    check_column_name(name, table.columns(), options)?;
    let value_bytes = table.files().iter().map(|file| VALUE_OVERHEAD_BYTES + file.file.name().len()).sum();
    let reservation = env.memory_pool.reserve(value_bytes, "the filename column")?;
    let encode_name = |file: &DataFile| vec![encode_partition_value(&Value::text(file.file.name().as_bytes()))];
    let schema = PartitionedSchema::new(
        [table.columns(), &[Column::new(name, DataType::Text)]].concat(),
        vec![table.columns().len()],
        table.files().iter().map(encode_name).collect(),
    );
    Ok(Box::new(PartitionedTable { table, schema, _reservations: Box::new(reservation) }))
}

fn check_column_name(name: &str, columns: &[Column], options: &ReadOptions) -> Result<()> {
    let flag = format!("--{}filename-column", options.flag_prefix);
    let error = if options.input.source.is_some() {
        Error::usage(format!("{flag} does not apply to a table that has no files")).remedy("leave it out")
    } else if name.trim().is_empty() {
        Error::usage("the name of the filename column is empty").remedy(format!("pass a name to {flag}"))
    } else if let Some(&index) = find_column(columns.iter().map(|column| &*column.name), name).first() {
        let (name, column_name) = (format_for_message(name), format_for_message(&columns[index].name));
        Error::usage(format!("the filename column \"{name}\" collides with the table's column \"{column_name}\""))
            .remedy(format!("pass another name to {flag}"))
    } else {
        return Ok(());
    };
    Err(error.in_file(options.input.get_display_name()))
}
