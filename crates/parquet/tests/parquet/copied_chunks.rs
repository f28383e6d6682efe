//! Row groups in which some chunks are copied from an input, and the others are encoded from column batches.

use std::fs::File;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector};
use parquet::basic::Compression;
use parquet::file::metadata::PageIndexPolicy;
use spilljoin_common::MIB;
use spilljoin_types::{
    ChunkCopy, Column, ColumnBatch, ColumnVector, CopiedColumn, DataType, FixedType, NO_WAIT, RowFilter, TableSink,
    VectorValues,
};

use crate::column_batches::*;
use crate::support::*;

struct AcceptAll;

impl RowFilter for AcceptAll {
    fn columns(&self) -> &[usize] {
        &[]
    }

    fn select_rows(&mut self, _batch: &ColumnBatch<'_>, _selection: &mut Vec<u32>) {}
}

#[test]
fn column_batches_fill_the_chunks_that_are_not_copied() {
    const ROW_COUNT: usize = 200_000;
    let original = create_numbered_batch(ROW_COUNT as i64);
    let input = write_reference_file(&original, create_properties().set_compression(Compression::SNAPPY));
    let table = open(&input, &env()).unwrap();
    let scan = table.scan(&create_request(&*table)).unwrap();
    let source = scan.create_reader().unwrap().peek_row_group(1, &mut AcceptAll).unwrap().unwrap();
    let columns = [table.columns()[1].clone(), Column::new("hash", DataType::Int)];
    let hashes = Vec::from_iter((0..ROW_COUNT as u64).map(|row| hash_seed(row).to_le_bytes()));
    let vectors = [create_vector(VectorValues::Fixed64(FixedType::Int, &hashes), None, false)];
    for is_ordered in [false, true] {
        let fill = |sink: &dyn TableSink| {
            let mut writer = sink.create_writer(is_ordered)?;
            let columns = &[CopiedColumn { input_index: 1, output_index: 0 }];
            writer.begin_copy(ChunkCopy { source: &*source, columns })?;
            for start in (0..ROW_COUNT).step_by(1000) {
                let vectors = &[ColumnVector::NULL, slice_vectors(&vectors, start..start + 1000)[0]];
                assert!(writer.try_push_columns(&ColumnBatch { vectors, row_count: 1000 }, NO_WAIT)?);
            }
            writer.end_copy().and_then(|()| writer.close()).and_then(|()| sink.finish())
        };
        let env = env();
        let path = write_with(&columns, MIB, &env, fill).unwrap();
        assert!(env.temp_space.written_bytes() > 0 && reference_read(&path).column(0) == original.column(1));

        // A reader that requires page indexes rejects a file in which only some chunks have one.
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
        let reader =
            ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(&path).unwrap(), options).unwrap();
        assert!(reader.metadata().row_group(0).columns().iter().all(|chunk| chunk.offset_index_offset().is_none()));
        let selection = vec![RowSelector::skip(150_000), RowSelector::select(1)];
        let found = reader.with_row_selection(selection.into()).build().unwrap().next().unwrap().unwrap();
        assert_eq!(found.column(1).as_primitive::<Int64Type>().values(), &[hash_seed(150_000) as i64]);
    }
}
