//! Column batches as the input of the Parquet writer.

use std::ops::Range;
use std::path::Path;

use arrow_array::cast::AsArray;
use parquet::basic::Encoding;
use spilljoin_common::{KIB, MIB, Result};
use spilljoin_types::{
    ByteSpan, Column, ColumnBatch, ColumnVector, DataType, DeclaredType, DictionaryId, FixedType, MAX_VECTOR_ROWS,
    NO_WAIT, NULL_INDEX, TableSink, Value, VectorValues,
};
use tempfile::TempPath;

use crate::memory::measure_peak_bytes;
use crate::support::*;

/// Byte strings in one buffer.
pub struct Strings(Vec<u8>, Vec<ByteSpan>);

impl Strings {
    pub fn new(strings: impl Iterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut bytes = Vec::new();
        let spans = Vec::from_iter(strings.map(|string| {
            bytes.extend_from_slice(string.as_ref());
            ByteSpan::new(bytes.len() - string.as_ref().len()..bytes.len())
        }));
        Self(bytes, spans)
    }

    pub fn as_cells(&self) -> VectorValues<'_> {
        VectorValues::Cells(&self.0, &self.1)
    }

    pub fn as_text(&self) -> VectorValues<'_> {
        VectorValues::Text(&self.0, &self.1)
    }
}

/// Returns a vector of any number of rows.
pub fn create_vector<'a>(values: VectorValues<'a>, indexes: Option<&'a [u32]>, has_id: bool) -> ColumnVector<'a> {
    let max_value_bytes = match values {
        VectorValues::Text(_, spans) | VectorValues::Binary(_, spans) | VectorValues::Cells(_, spans) => {
            spans.iter().map(|span| span.range().len()).max().unwrap()
        }
        _ => 8,
    };
    ColumnVector { values, indexes, dictionary_id: has_id.then(DictionaryId::generate), max_value_bytes }
}

pub fn slice_vectors<'a>(vectors: &[ColumnVector<'a>], rows: Range<usize>) -> Vec<ColumnVector<'a>> {
    let slice_vector = |vector: &ColumnVector<'a>| {
        let rows = rows.clone();
        let values = match vector.values {
            _ if vector.indexes.is_some() => {
                return ColumnVector { indexes: vector.indexes.map(|indexes| &indexes[rows]), ..*vector };
            }
            VectorValues::Fixed32(fixed_type, values) => VectorValues::Fixed32(fixed_type, &values[rows]),
            VectorValues::Fixed64(fixed_type, values) => VectorValues::Fixed64(fixed_type, &values[rows]),
            VectorValues::Text(bytes, spans) => VectorValues::Text(bytes, &spans[rows]),
            VectorValues::Binary(bytes, spans) => VectorValues::Binary(bytes, &spans[rows]),
            VectorValues::Cells(bytes, spans) => VectorValues::Cells(bytes, &spans[rows]),
        };
        ColumnVector { values, ..*vector }
    };
    vectors.iter().map(slice_vector).collect()
}

pub fn encode_rows(vectors: &[ColumnVector<'_>], rows: Range<usize>) -> Vec<u8> {
    cells(rows.flat_map(|row| vectors.iter().map(move |vector| vector.get_value(row))))
}

/// Writes `row_count` rows of `vectors`. A batch is passed as rows if `is_row_batch` is true for its index.
fn push_batches(
    sink: &dyn TableSink,
    vectors: &[ColumnVector<'_>],
    row_count: usize,
    is_row_batch: fn(usize) -> bool,
) -> Result<()> {
    let (mut writer, mut vectors) = (sink.create_writer(false)?, vectors.to_vec());
    for (batch_index, start) in (0..row_count).step_by(MAX_VECTOR_ROWS).enumerate() {
        let rows = start..row_count.min(start + MAX_VECTOR_ROWS);
        if batch_index % 25 == 24 {
            vectors
                .iter_mut()
                .flat_map(|vector| &mut vector.dictionary_id)
                .for_each(|id| *id = DictionaryId::generate());
        }
        if is_row_batch(batch_index) {
            writer.push_rows(&encode_rows(&vectors, rows), NO_WAIT)?;
        } else {
            let batch = ColumnBatch { row_count: rows.len(), vectors: &slice_vectors(&vectors, rows) };
            assert!(writer.try_push_columns(&batch, NO_WAIT)?);
        }
    }
    writer.close().and_then(|()| sink.finish())
}

pub fn write_vectors(columns: &[Column], vectors: &[ColumnVector<'_>], row_count: usize) -> Result<TempPath> {
    write_with(columns, 16 * MIB, &env(), |sink| push_batches(sink, vectors, row_count, |_| false))
}

/// Returns pseudorandom indexes below `value_count`. Every other thousand has some nulls if `has_nulls`.
pub fn create_indexes(row_count: usize, value_count: usize, has_nulls: bool) -> Vec<u32> {
    let is_null = |row: u64| has_nulls && row / 1000 % 2 == 1 && hash_seed(!row).is_multiple_of(3);
    let get_index = |row| if is_null(row) { NULL_INDEX } else { (hash_seed(row) % value_count as u64) as u32 };
    (0..row_count as u64).map(get_index).collect()
}

/// Returns the encodings of the data pages of a chunk, without consecutive repeats.
pub fn list_page_encodings(path: &Path, row_group_index: usize, leaf_index: usize) -> Vec<Encoding> {
    use parquet::file::reader::{FileReader, SerializedFileReader};
    let reader = SerializedFileReader::new(std::fs::File::open(path).unwrap()).unwrap();
    let pages = reader.get_row_group(row_group_index).unwrap().get_column_page_reader(leaf_index).unwrap();
    let data_pages = pages.map(Result::unwrap).filter(|page| page.is_data_page());
    let mut encodings = Vec::from_iter(data_pages.map(|page| page.encoding()));
    encodings.dedup();
    encodings
}

#[test]
fn every_vector_type_reads_back_like_its_rows() {
    const ROW_COUNT: usize = 27_000;
    let numbers = || (0..ROW_COUNT as u64).map(|row| (hash_seed(row) % (50 + row / 10_000 * 90_000)) as i32 - 30);
    let narrow = Vec::from_iter(numbers().map(i32::to_le_bytes));
    let wide = Vec::from_iter(numbers().map(|number| i64::from(number).to_le_bytes()));
    let floats = Vec::from_iter(numbers().map(|number| (number as f32 / 4.0).to_le_bytes()));
    let doubles = Vec::from_iter(numbers().map(|number| (f64::from(number) / 4.0).to_le_bytes()));
    let texts = Strings::new(numbers().map(|number| number.to_string().repeat(number.unsigned_abs() as usize % 9)));
    let bools = Strings::new(numbers().map(|number| cells([Value::Bool(number % 3 == 0)])));
    let lists = Strings::new(
        numbers().map(|number| cells([Value::Nested { json: format!("[{number},null]").as_bytes(), native: &[] }])),
    );
    let decimal = |precision| (DataType::Decimal { scale: 2 }, Some(DeclaredType::Decimal { precision, scale: 2 }));
    let (cents, timestamp) = (FixedType::Decimal { scale: 2 }, DataType::Timestamp { zoned: true });
    let instants = |unit_nanos| VectorValues::Fixed64(FixedType::Timestamp { unit_nanos, zoned: true }, &wide);
    let int32 = Some(DeclaredType::Integer { bits: 32, signed: true });
    let cases = [
        ((DataType::Int, None), VectorValues::Fixed64(FixedType::Int, &wide)),
        ((DataType::Int, None), VectorValues::Fixed32(FixedType::Int, &narrow)),
        ((DataType::Int, int32), VectorValues::Fixed64(FixedType::Int, &wide)),
        ((DataType::Date, None), VectorValues::Fixed32(FixedType::Date, &narrow)),
        (decimal(9), VectorValues::Fixed32(cents, &narrow)),
        (decimal(22), VectorValues::Fixed32(cents, &narrow)),
        (decimal(38), VectorValues::Fixed64(cents, &wide)),
        (decimal(18), VectorValues::Fixed64(FixedType::Int, &wide)),
        ((timestamp.clone(), None), instants(1000)),
        ((timestamp, None), instants(1_000_000)),
        ((DataType::Float, Some(DeclaredType::Float32)), VectorValues::Fixed32(FixedType::Float32, &floats)),
        ((DataType::Float, None), VectorValues::Fixed64(FixedType::Float, &doubles)),
        ((DataType::Text, None), texts.as_text()),
        ((DataType::Text, None), VectorValues::Fixed32(FixedType::Date, &narrow)),
        ((DataType::Binary, None), VectorValues::Binary(&texts.0, &texts.1)),
        ((DataType::Bool, None), bools.as_cells()),
        ((DataType::List(DataType::Int.into()), None), lists.as_cells()),
    ];
    let columns = Vec::from_iter(cases.iter().zip(0..).map(|(((data_type, declared_type), _), index)| {
        let (name, data_type) = (format!("c{index}"), data_type.clone());
        match declared_type {
            Some(declared_type) => Column::declared(name, data_type, *declared_type),
            None => Column::new(name, data_type),
        }
    }));
    // The values repeat at first, and later outgrow the dictionaries.
    let mut indexes = create_indexes(ROW_COUNT, 10_000, true);
    indexes[15_000..].iter_mut().for_each(|index| *index = index.saturating_add(17_000));
    for (indexes, has_id) in [(None, false), (Some(&indexes[..]), false), (Some(&indexes[..]), true)] {
        let vectors = Vec::from_iter(cases.iter().map(|(_, values)| create_vector(*values, indexes, has_id)));
        let write_and_read = |memory_bytes, is_row_batch| {
            let fill = |sink: &dyn TableSink| push_batches(sink, &vectors, ROW_COUNT, is_row_batch);
            reference_read(&write_with(&columns, memory_bytes, &env(), fill).unwrap())
        };
        let expected = write_and_read(16 * MIB, |_| true);
        let integers = expected.column(0).as_primitive::<arrow_array::types::Int64Type>().iter();
        let values = integers.map(|integer| integer.map_or(Value::Null, Value::Int));
        assert!(cells(values) == encode_rows(&vectors[..1], 0..ROW_COUNT));
        assert!(write_and_read(64 * MIB, |_| false) == expected);
        assert!(write_and_read(4 * MIB, |index| index % 3 == 1) == expected);
    }
}

#[test]
fn value_outside_the_range_of_its_column_is_rejected() {
    let numbers = [7_i64, 40_000].map(i64::to_le_bytes);
    let columns = [Column::declared("v", DataType::Int, DeclaredType::Integer { bits: 16, signed: true })];
    let write_selection = |indexes, has_id| {
        write_vectors(&columns, &[create_vector(VectorValues::Fixed64(FixedType::Int, &numbers), indexes, has_id)], 2)
    };
    for (indexes, has_id) in [(None, false), (Some(&[0, 1][..]), false), (Some(&[0, 1][..]), true)] {
        assert_rejected(write_selection(indexes, has_id), &["column \"v\" cannot hold 40000 exactly"]);
    }
    let path = write_selection(Some(&[0, NULL_INDEX]), true).unwrap();
    assert_eq!(read(&path, &env()).unwrap(), [cells([Value::Int(7)]), cells([Value::Null])]);
}

#[test]
fn large_dictionary_is_kept_only_if_the_quota_holds_it() {
    const ROW_COUNT: usize = 122_880;
    let get_name = |index: u32| format!("Customer#{index:09}");
    let (names, indexes) = (Strings::new((0..20_000).map(get_name)), create_indexes(ROW_COUNT, 20_000, true));
    let vectors = [create_vector(names.as_text(), Some(&indexes), true)];
    let (coded, plain) = (Encoding::RLE_DICTIONARY, Encoding::PLAIN);
    for (memory_bytes, expected_encodings) in [(8 * MIB, &[coded][..]), (MIB, &[coded, plain])] {
        let fill = |sink: &dyn TableSink| {
            let peak_bytes = measure_peak_bytes(|| push_batches(sink, &vectors, ROW_COUNT, |_| false).unwrap());
            assert!(peak_bytes <= sink.get_memory_requirement(64 * KIB).get_total_bytes(1), "{peak_bytes} bytes");
            Ok(())
        };
        let path = write_with(&[Column::new("name", DataType::Text)], memory_bytes, &env(), fill).unwrap();
        assert_eq!(list_page_encodings(&path, 0, 0), expected_encodings);
        let batch = reference_read(&path);
        let found = batch.column(0).as_string::<i32>().iter().map(|name| name.map(String::from));
        assert!(found.eq(indexes.iter().map(|index| (*index != NULL_INDEX).then(|| get_name(*index)))));
    }
}

#[test]
fn codes_are_compressed_again_once_they_repeat() {
    let get_day = |row: u64| if row < 100_000 { hash_seed(row) % 2400 } else { row / 500 % 2400 } as i32 - 1200;
    let days = Vec::from_iter((0..600_000).map(|row| get_day(row).to_le_bytes()));
    let vectors = [create_vector(VectorValues::Fixed32(FixedType::Date, &days), None, false)];
    let path = write_vectors(&[Column::new("day", DataType::Date)], &vectors, days.len()).unwrap();
    let batch = reference_read(&path);
    let found = batch.column(0).as_primitive::<arrow_array::types::Date32Type>().values();
    assert!(found.iter().copied().eq((0..600_000).map(get_day)));
    // At 12 bits for each row, the file would have 900,000 bytes.
    assert!(std::fs::metadata(&path).unwrap().len() < 400_000);
}

#[test]
fn float_bounds_order_negative_numbers_and_are_omitted_for_nan() {
    let find_bounds = |floats: [f32; 3]| {
        let bytes = floats.map(f32::to_le_bytes);
        let vectors = [create_vector(VectorValues::Fixed32(FixedType::Float32, &bytes), None, false)];
        let path = write_vectors(&[Column::declared("v", DataType::Float, DeclaredType::Float32)], &vectors, 3);
        let reader = open_reference_reader(&path.unwrap());
        let statistics = reader.metadata().row_group(0).column(0).statistics().unwrap();
        [statistics.min_bytes_opt(), statistics.max_bytes_opt()]
            .map(|bound| bound.map(|bound| f32::from_le_bytes(bound.try_into().unwrap())))
    };
    assert_eq!(find_bounds([-1.5, -7.0, 2.0]), [Some(-7.0), Some(2.0)]);
    assert_eq!(find_bounds([-1.5, -7.0, -2.0]), [Some(-7.0), Some(-1.5)]);
    assert_eq!(find_bounds([1.0, -f32::NAN, 2.0]), [None, None]);
    assert_eq!(find_bounds([1.0, f32::NAN, f32::INFINITY]), [None, None]);
}
