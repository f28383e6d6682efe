//! Reference files from the parquet crate, and helpers for the table and sink traits.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::data_type::DataType as StoredType;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::Type;
use spilljoin_common::{Error, MIB, Result};
use spilljoin_parquet::{ParquetFormat, create_arrow_sink, open_parquet};
use spilljoin_storage::{InputFile, OutputFile, RuntimeEnv};
use spilljoin_types::{
    BinaryRow, Column, NO_WAIT, ReadOptions, RowBatch, ScanRequest, SinkFile, TableProvider, TableSink, Value,
    push_cell,
};
use tempfile::TempPath;

pub type RowGroupWriter<'a> = SerializedRowGroupWriter<'a, File>;

pub fn env() -> RuntimeEnv {
    RuntimeEnv::with_memory(256 * MIB)
}

pub fn new_path() -> TempPath {
    tempfile::Builder::new().suffix(".parquet").tempfile().unwrap().into_temp_path()
}

/// Returns a pseudorandom number determined by `seed`.
pub fn hash_seed(seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes())
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true))).unwrap()
}

/// Returns a batch in which `id` counts from 0, and `name` is "n" followed by `id` in six digits.
pub fn create_numbered_batch(rows: i64) -> RecordBatch {
    let names = StringArray::from_iter_values((0..rows).map(|id| format!("n{id:06}")));
    batch([("id", Arc::new(Int64Array::from_iter_values(0..rows))), ("name", Arc::new(names))])
}

pub fn create_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
}

pub fn write_reference_file(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> TempPath {
    let path = new_path();
    let mut writer =
        ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
    path
}

pub fn open_reference_reader(path: &Path) -> ParquetRecordBatchReaderBuilder<File> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path).unwrap(), options).unwrap()
}

pub fn reference_read(path: &Path) -> RecordBatch {
    open_reference_reader(path).with_batch_size(1 << 20).build().unwrap().next().unwrap().unwrap()
}

pub fn open_with(paths: &[&Path], options: &ReadOptions, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
    let files: Result<Vec<_>> = paths.iter().map(|path| InputFile::open(path, env)).collect();
    open_parquet(files?, options, env)
}

pub fn open(path: &Path, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
    open_with(&[path], &ReadOptions::default(), env)
}

pub fn create_request(table: &dyn TableProvider) -> ScanRequest {
    let columns = vec![true; table.columns().len()];
    ScanRequest { keeps_native_values: true, ..ScanRequest::new(columns, 4096) }
}

pub fn visit(table: &dyn TableProvider, request: &ScanRequest, mut visit: impl FnMut(&RowBatch<'_>)) -> Result<()> {
    let mut reader = table.scan(request)?.create_reader()?;
    while let Some(row_batch) = reader.next_batch()? {
        visit(&row_batch);
    }
    Ok(())
}

/// Returns each row as cells of all the table's columns.
pub fn rows(table: &dyn TableProvider, request: &ScanRequest) -> Result<Vec<Vec<u8>>> {
    let mut rows = Vec::new();
    visit(table, request, |row_batch| {
        let row = |row| cells((0..row_batch.field_indexes.len()).map(|column| row_batch.get_value(row, column)));
        rows.extend((0..row_batch.row_count()).map(row));
    })?;
    Ok(rows)
}

pub fn read(path: &Path, env: &RuntimeEnv) -> Result<Vec<Vec<u8>>> {
    let table = open(path, env)?;
    rows(&*table, &create_request(&*table))
}

pub fn cells<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut cells = Vec::new();
    values.into_iter().for_each(|value| push_cell(&value, &mut cells));
    cells
}

/// Formats a row's values as text, separated by `|`.
pub fn format_row(row: impl AsRef<[u8]>) -> String {
    let text = |value: Value<'_>| {
        let mut text = Vec::new();
        value.push_text(&mut text);
        String::from_utf8(text).unwrap()
    };
    BinaryRow(row.as_ref()).map(text).collect::<Vec<_>>().join("|")
}

pub fn write_to_sink(sink: &dyn TableSink, rows: &[Vec<u8>]) -> Result<()> {
    let mut writer = sink.create_writer(false)?;
    for batch in rows.chunks(500).map(<[_]>::concat) {
        writer.push_rows(&batch, NO_WAIT)?;
    }
    writer.close()?;
    sink.finish()
}

pub fn write_with(
    columns: &[Column],
    memory: usize,
    env: &RuntimeEnv,
    fill: impl FnOnce(&dyn TableSink) -> Result<()>,
) -> Result<TempPath> {
    let path = new_path();
    std::fs::remove_file(&path).unwrap();
    let file = OutputFile::create(&PathBuf::from(&path), env)?;
    let sink = ParquetFormat::new(columns, None)?.create_sink(SinkFile::new(file.name().into()), memory, env);
    sink.open(file.clone());
    fill(&*sink)?;
    OutputFile::commit(&[file]).map(|()| path)
}

pub fn write(columns: &[Column], rows: &[Vec<u8>]) -> Result<TempPath> {
    write_with(columns, 16 * MIB, &env(), |sink| write_to_sink(sink, rows))
}

pub fn assert_rejected<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().unwrap().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

/// Reads the file at `path` with the types that its `ARROW:schema` gives.
pub fn read_with_metadata(path: &Path) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(File::open(path).unwrap()).unwrap();
    builder.build().unwrap().next().unwrap().unwrap()
}

pub fn stream_rows(columns: &[Column], rows: &[Vec<u8>]) -> Result<Vec<RecordBatch>> {
    let (sender, receiver) = mpsc::channel();
    let sink = create_arrow_sink(columns, 0, &env(), move |batch| sender.send(batch).map_err(Error::internal))?;
    write_to_sink(&sink, rows)?;
    let batches: Vec<_> = receiver.try_iter().collect();
    assert!(batches.iter().all(|batch| batch.schema() == sink.schema()));
    Ok(batches)
}

pub fn stream_file(path: &Path) -> Result<Vec<RecordBatch>> {
    stream_rows(open(path, &env())?.columns(), &read(path, &env())?)
}

pub fn to_key_values(metadata: &[(&str, &str)]) -> Option<Vec<KeyValue>> {
    Some(metadata.iter().map(|(key, value)| KeyValue::new((*key).to_owned(), (*value).to_owned())).collect())
}

/// Writes a file of one row group with the message type `schema`, whose leaves `fill` adds with [`push_leaf`].
pub fn write_leaves(schema: &str, metadata: &[(&str, &str)], fill: impl FnOnce(&mut RowGroupWriter<'_>)) -> TempPath {
    write_row_group(parse_message_type(schema).unwrap(), metadata, fill)
}

pub fn write_row_group(
    schema: Type,
    metadata: &[(&str, &str)],
    fill: impl FnOnce(&mut RowGroupWriter<'_>),
) -> TempPath {
    let path = new_path();
    let properties = create_properties().set_key_value_metadata(to_key_values(metadata)).build();
    let mut writer = SerializedFileWriter::new(File::create(&path).unwrap(), schema.into(), properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    fill(&mut group);
    group.close().unwrap();
    writer.close().unwrap();
    path
}

/// Adds the next leaf, with its repetition and definition `levels`.
pub fn push_leaf<T: StoredType>(group: &mut RowGroupWriter<'_>, values: &[T::T], levels: Option<[&[i16]; 2]>) {
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, levels.map(|levels| levels[1]), levels.map(|levels| levels[0])).unwrap();
    column.close().unwrap();
}
