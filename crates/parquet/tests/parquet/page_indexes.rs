//! The page indexes of the Parquet output, as the reference reads them.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelector};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::PageLocation;
use spilljoin_common::MIB;
use spilljoin_types::{Column, DataType, FixedType, NULL_INDEX, Value, VectorValues};

use crate::column_batches::*;
use crate::reading::create_all_types_batch;
use crate::support::*;

fn open_indexed_reader(path: &Path) -> ParquetRecordBatchReaderBuilder<File> {
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    ParquetRecordBatchReaderBuilder::try_new_with_options(File::open(path).unwrap(), options).unwrap()
}

fn list_page_rows(locations: &[PageLocation], row_count: usize) -> Vec<Range<usize>> {
    let starts = locations.iter().map(|location| location.first_row_index as usize);
    starts.clone().zip(starts.skip(1).chain([row_count])).map(|(start, end)| start..end).collect()
}

#[test]
fn page_bounds_cover_their_rows_and_are_exact_for_sorted_values() {
    const ROW_COUNT: usize = 100_000;
    let numbers = Vec::from_iter((0..ROW_COUNT as i64).map(i64::to_le_bytes));
    let names = Strings::new((0..20_000).map(|number| format!("{number:05}")));
    let list_sorted = |repeat_count| {
        let is_null = |row: u32| (30_000..65_000).contains(&row) || row % 11 == 3;
        Vec::from_iter((0..ROW_COUNT as u32).map(|row| if is_null(row) { NULL_INDEX } else { row / repeat_count }))
    };
    let cases = [(list_sorted(5), true), (list_sorted(40_000), true), (create_indexes(ROW_COUNT, 3000, true), false)];
    for ((indexes, is_sorted), has_id) in cases.iter().flat_map(|case| [(case, false), (case, true)]) {
        let vectors = [
            create_vector(VectorValues::Fixed64(FixedType::Int, &numbers[..20_000]), Some(indexes), has_id),
            create_vector(names.as_text(), Some(indexes), has_id),
        ];
        let columns = [Column::new("number", DataType::Int), Column::new("name", DataType::Text)];
        let path = write_vectors(&columns, &vectors, ROW_COUNT).unwrap();
        let page_index = open_indexed_reader(&path).metadata().page_index_for_row_group(0);
        for leaf in 0..2 {
            let pages = list_page_rows(page_index.page_locations(leaf).unwrap(), ROW_COUNT);
            let column_index = page_index.column_index(leaf).unwrap();
            assert!(pages.len() > 5 && pages.len() as u64 == column_index.num_pages());
            for (page, rows) in pages.into_iter().enumerate() {
                let values = indexes[rows.clone()].iter().filter(|index| **index != NULL_INDEX);
                let values = values.map(|index| i64::from(*index));
                let expected = values.clone().min().zip(values.clone().max());
                let parse = |bound: &[u8]| str::from_utf8(bound).unwrap().parse::<i64>().unwrap();
                let found = match column_index {
                    ColumnIndexMetaData::INT64(index) => {
                        index.min_value(page).copied().zip(index.max_value(page).copied())
                    }
                    ColumnIndexMetaData::BYTE_ARRAY(index) => {
                        index.min_value(page).map(parse).zip(index.max_value(page).map(parse))
                    }
                    _ => unreachable!(),
                };
                assert_eq!(column_index.null_count(page), Some((rows.len() - values.count()) as i64));
                if *is_sorted {
                    assert_eq!(found, expected);
                } else {
                    assert!(found.unwrap().0 <= expected.unwrap().0 && found.unwrap().1 >= expected.unwrap().1);
                }
            }
        }
    }
}

#[test]
fn offset_index_locates_the_rows_of_every_physical_type() {
    let original = create_all_types_batch(40_000);
    let path = write_reference_file(&original, create_properties());
    let columns = open(&path, &env()).unwrap().columns().to_vec();
    let path = write(&columns, &read(&path, &env()).unwrap()).unwrap();
    let selection = vec![RowSelector::skip(33_333), RowSelector::select(100)];
    let found = open_indexed_reader(&path).with_row_selection(selection.into()).build().unwrap().next();
    assert!(found.unwrap().unwrap().columns() == original.slice(33_333, 100).columns());
}

#[test]
fn nested_pages_start_at_rows_and_a_chunk_with_nan_has_no_column_index() {
    let encode_row = |row: i64| {
        let json = format!("{:?}", vec![row; row as usize % 4]);
        let float = if row == 20_000 { f64::NAN } else { row as f64 };
        cells([Value::Nested { json: json.as_bytes(), native: &[] }, Value::Float(float)])
    };
    let columns = [Column::new("list", DataType::List(DataType::Int.into())), Column::new("float", DataType::Float)];
    let path = write(&columns, &Vec::from_iter((0..30_000).map(encode_row))).unwrap();
    let reader = open_indexed_reader(&path);
    let page_index = reader.metadata().page_index_for_row_group(0);
    assert!(page_index.num_data_pages(0) > Some(3) && page_index.num_data_pages(1) > Some(3));
    assert!(page_index.column_index(0).is_some() && page_index.column_index(1).is_none());
    let selection = vec![RowSelector::skip(25_003), RowSelector::select(1)];
    let found = reader.with_row_selection(selection.into()).build().unwrap().next().unwrap().unwrap();
    assert_eq!(found.column(0).as_list::<i32>().value(0).as_primitive::<Int64Type>().values(), &[25_003; 3]);
}

#[test]
fn spilled_indexes_are_contiguous_before_the_footer() {
    let env = env();
    let columns = Vec::from_iter((0..200).map(|index| Column::new(index.to_string(), DataType::Int)));
    let rows = Vec::from_iter((0..6000).map(|row| cells((0..200).map(|column| Value::Int(row * 200 + column)))));
    let path = write_with(&columns, MIB, &env, |sink| write_to_sink(sink, &rows)).unwrap();
    let reader = open_indexed_reader(&path);
    let (metadata, mut first_row) = (reader.metadata(), 0);
    for (group_index, row_group) in metadata.row_groups().iter().enumerate() {
        let page_index = metadata.page_index_for_row_group(group_index);
        let Some(ColumnIndexMetaData::INT64(index)) = page_index.column_index(199) else { unreachable!() };
        let starts = page_index.page_locations(199).unwrap().iter().map(|location| location.first_row_index);
        assert_eq!(index.min_values(), Vec::from_iter(starts.map(|start| (first_row + start) * 200 + 199)));
        first_row += row_group.num_rows();
    }
    let chunks = || metadata.row_groups().iter().flat_map(|row_group| row_group.columns());
    let ranges =
        chunks().map(|chunk| chunk.column_index_range()).chain(chunks().map(|chunk| chunk.offset_index_range()));
    let ranges = Vec::from_iter(ranges.map(Option::unwrap));
    assert!(ranges.is_sorted_by(|first, second| first.end == second.start));
    let bytes = std::fs::read(&path).unwrap();
    let footer_bytes = u32::from_le_bytes(*bytes[bytes.len() - 8..].first_chunk().unwrap());
    assert_eq!(ranges.last().unwrap().end, (bytes.len() - 8 - footer_bytes as usize) as u64);
    assert!(env.temp_space.written_bytes() > u64::from(footer_bytes) + 128 * 1024);
}
