//! Files with the quirks of particular writers.

use std::path::Path;
use std::sync::Arc;

use arrow_array::{Int32Array, StringArray};
use arrow_schema::{DataType as ArrowType, TimeUnit};
use parquet::basic::Compression;
use parquet::data_type::{Int32Type, Int64Type, Int96, Int96Type};
use spilljoin_common::Result;
use spilljoin_types::{DataType, ScanRequest, SectionStatistics};
use tempfile::TempPath;

use crate::support::*;

const VERSION_KEY: &str = "org.apache.spark.version";
const MICROS_PER_DAY: i64 = 86_400_000_000;

fn read_text(path: &Path) -> Result<Vec<String>> {
    Ok(read(path, &env())?.iter().map(format_row).collect())
}

/// Replaces each `old` in the file at `path` with `new`. A change of length must lie in the footer.
fn patch_file(path: &Path, old: &[u8], new: &[u8]) {
    let (original, mut patched) = (std::fs::read(path).unwrap(), Vec::new());
    let mut rest = &original[..];
    while let Some(offset) = rest.windows(old.len()).position(|window| window == old) {
        patched.extend([&rest[..offset], new].concat());
        rest = &rest[offset + old.len()..];
    }
    assert!(!patched.is_empty(), "the file does not contain {old:?}");
    patched.extend(rest);
    let (length_offset, growth) = (patched.len() - 8, patched.len() as i32 - original.len() as i32);
    let length = patched[length_offset..].first_chunk_mut().unwrap();
    *length = (i32::from_le_bytes(*length) + growth).to_le_bytes();
    std::fs::write(path, patched).unwrap();
}

/// Writes each of `days` as a date, a zoned timestamp and an INT96 timestamp.
fn write_days(days: &[i32], metadata: &[(&str, &str)]) -> TempPath {
    let schema = "message m { required int32 d (DATE); required int64 t (TIMESTAMP(MICROS,true)); required int96 i; }";
    write_leaves(schema, metadata, |group| {
        push_leaf::<Int32Type>(group, days, None);
        push_leaf::<Int64Type>(
            group,
            &days.iter().map(|day| i64::from(*day) * MICROS_PER_DAY).collect::<Vec<_>>(),
            None,
        );
        let convert_day = |day: &i32| Int96::from(vec![0, 0, (day + 2_440_588) as u32]);
        push_leaf::<Int96Type>(group, &days.iter().map(convert_day).collect::<Vec<_>>(), None);
    })
}

#[test]
fn int96_is_zoned_only_in_files_of_spark() {
    let get_data_type = |path: &Path| open(path, &env()).unwrap().columns()[2].data_type.clone();
    assert_eq!(get_data_type(&write_days(&[0], &[])), DataType::Timestamp { zoned: false });
    let path = write_days(&[0], &[(VERSION_KEY, "4.0.0")]);
    assert_eq!(get_data_type(&path), DataType::Timestamp { zoned: true });
    let copy = write(open(&path, &env()).unwrap().columns(), &read(&path, &env()).unwrap()).unwrap();
    assert_eq!(
        reference_read(&copy).column(2).data_type(),
        &ArrowType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
    );
    assert_eq!(read_text(&copy).unwrap(), ["1970-01-01|1970-01-01T00:00:00Z|1970-01-01T00:00:00Z"]);
}

#[test]
fn legacy_calendar_is_rebased() {
    // Julian 0001-01-01, 1500-02-28, 1500-02-29, 1500-03-01 and 1582-10-04, and Gregorian 1582-10-15.
    let days = [-719_164, -171_597, -171_596, -171_595, -141_428, -141_427];
    let dates = ["0001-01-01", "1500-02-28", "1500-03-01", "1500-03-01", "1582-10-04", "1582-10-15"];
    let expected = dates.map(|date| format!("{date}|{date}T00:00:00Z|{date}T00:00:00Z"));
    let utc = ("org.apache.spark.timeZone", "UTC");
    let flags = [("org.apache.spark.legacyDateTime", ""), ("org.apache.spark.legacyINT96", "")];
    for metadata in [&[(VERSION_KEY, "3.5.1"), utc, flags[0], flags[1]][..], &[(VERSION_KEY, "2.4.8"), utc]] {
        assert_eq!(read_text(&write_days(&days, metadata)).unwrap(), expected);
    }
    let partly_legacy = read_text(&write_days(&days[4..5], &[(VERSION_KEY, "3.0.3"), utc])).unwrap();
    assert_eq!(partly_legacy, ["1582-10-14|1582-10-14T00:00:00Z|1582-10-04T00:00:00Z"]);
}

#[test]
fn legacy_timestamp_that_depends_on_the_time_zone_is_rejected() {
    let metadata = [(VERSION_KEY, "2.4.8")];
    assert!(read_text(&write_days(&[-25_567], &metadata)).unwrap()[0].ends_with("1900-01-01T00:00:00Z"));
    assert_rejected(read_text(&write_days(&[-25_568], &metadata)), &["column \"t\"", "before 1900", "CORRECTED"]);
}

#[test]
fn statistics_whose_minimum_exceeds_their_maximum_are_ignored() {
    let numbers = batch([("v", Arc::new(Int32Array::from(vec![0x0101_0101, 0x0202_0202])))]);
    let path = write_reference_file(&numbers, create_properties());
    let count_pruned_rows = || {
        let table = open(&path, &env()).unwrap();
        let pruning_predicate = Arc::new(|statistics: &dyn SectionStatistics| statistics.get_bounds(0).is_none());
        2 - rows(&*table, &ScanRequest { pruning_predicate: Some(pruning_predicate), ..create_request(&*table) })
            .unwrap()
            .len()
    };
    assert_eq!(count_pruned_rows(), 2);
    // In the footer, a bound follows its length.
    patch_file(&path, &[4, 1, 1, 1, 1], &[4, 3, 3, 3, 3]);
    assert_eq!(count_pruned_rows(), 0);
}

#[test]
fn null_converted_type_of_early_parquet_cpp_is_read() {
    let path = write_leaves("message m { optional int32 nothing; required int32 id; }", &[], |group| {
        push_leaf::<Int32Type>(group, &[], Some([&[0], &[0]]));
        push_leaf::<Int32Type>(group, &[7], None);
    });
    // Adds the converted type 24, in field 6, after the name in field 4.
    patch_file(&path, b"\x18\x07nothing\x00", b"\x18\x07nothing\x25\x30\x00");
    assert_eq!(open(&path, &env()).unwrap().columns()[0].data_type, DataType::Null);
    assert_eq!(read_text(&path).unwrap(), ["|7"]);
}

#[test]
fn hadoop_lz4_block_may_have_several_chunks() {
    let text: String = (0..60).map(|index| char::from(b'!' + (hash_seed(index) % 90) as u8)).collect();
    let text = text + &"a".repeat(40);
    let properties = create_properties().set_dictionary_enabled(false).set_compression(Compression::LZ4);
    let column = Arc::new(StringArray::from(vec![&*text]));
    let path =
        write_reference_file(&arrow_array::RecordBatch::try_from_iter([("v", column as _)]).unwrap(), properties);
    let plain = [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let frame_chunk = |chunk: &[u8]| {
        let stored = lz4_flex::block::compress(chunk);
        [&(stored.len() as u32).to_be_bytes(), &stored[..]].concat()
    };
    // The page keeps its stored length: splitting adds a chunk's overhead, and a longer run of one letter removes it.
    let one_chunk = frame_chunk(&plain);
    let split_page = |run_start: usize| {
        let mut plain = plain.clone();
        plain[run_start..].fill(b'a');
        ([frame_chunk(&plain[..20]), frame_chunk(&plain[20..])].concat(), plain)
    };
    let (two_chunks, plain) = (20..64).map(split_page).find(|(chunks, _)| chunks.len() == one_chunk.len()).unwrap();
    patch_file(&path, &one_chunk, &two_chunks);
    assert_eq!(read_text(&path).unwrap()[0].as_bytes(), &plain[4..]);
}
