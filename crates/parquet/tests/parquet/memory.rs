//! Memory limits: which inputs fit, which are rejected, and that memory requirements cover actual allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use parquet::basic::Compression;
use spilljoin_common::{ErrorKind, KIB, MIB};
use spilljoin_parquet::create_arrow_sink;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, DataType, NO_WAIT, TableSink, Value};

use crate::reading::{create_all_types_batch, list_encoding_properties};
use crate::support::*;
use crate::vectors::{transpose_rows, write_vectors_to_sink};

thread_local! {
    /// The bytes that this thread has allocated now, and their peak.
    static ALLOCATED_BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct CountingAllocator;

fn count(bytes: isize) {
    let (now, peak) = ALLOCATED_BYTES.get();
    ALLOCATED_BYTES.set((now + bytes, peak.max(now + bytes)));
}

#[allow(unsafe_code, reason = "an allocator cannot be written in safe code")]
// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

pub fn measure_peak_bytes(operation: impl FnOnce()) -> usize {
    ALLOCATED_BYTES.set((0, 0));
    operation();
    ALLOCATED_BYTES.get().1 as usize
}

/// Returns the memory requirement of a scan, after checking it against the scan's allocations.
fn verify_memory_requirement(path: &std::path::Path, env: &RuntimeEnv) -> usize {
    let table = open(path, env).unwrap();
    let request = create_request(&*table);
    let (requirement, peak) = (
        table.get_memory_requirement(&request).get_total_bytes(1),
        measure_peak_bytes(|| visit(&*table, &request, |_| {}).unwrap()),
    );
    assert!(peak <= requirement, "{peak} bytes were allocated, and the cost is {requirement}");
    requirement
}

#[test]
fn scan_stays_within_its_memory_requirement() {
    for properties in list_encoding_properties() {
        verify_memory_requirement(
            &write_reference_file(&create_all_types_batch(9000), properties.set_compression(Compression::SNAPPY)),
            &env(),
        );
    }
}

#[test]
fn large_row_group_needs_memory_only_for_its_pages() {
    let properties = create_properties().set_dictionary_enabled(false).set_data_page_size_limit(16 * KIB);
    let path = write_reference_file(&create_numbered_batch(200_000), properties);
    assert!(path.metadata().unwrap().len() > 3 * MIB as u64 && verify_memory_requirement(&path, &env()) < 400 * KIB);
}

#[test]
fn wide_table_spills_columns_to_a_temporary_file() {
    let number = |seed: u64| Some(hash_seed(seed) as i64).filter(|number| number % 9 != 0);
    let column = |column: u64| match column {
        0 => Arc::new(StringArray::from_iter_values(
            (0..12_000).map(|row| "x".repeat(if row == 70 { 20_000 } else { row % 9 })),
        )) as ArrayRef,
        1 => Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(
            (0..12_000).map(|row| Some((0..row % 4).map(move |item| number(row + item)))),
        )),
        _ => Arc::new(Int64Array::from_iter((0..12_000).map(|row| number(column << 32 | row)))),
    };
    let batch = RecordBatch::try_from_iter((0..60).map(|index| (index.to_string(), column(index)))).unwrap();
    let (path, small, large) =
        (write_reference_file(&batch, create_properties()), RuntimeEnv::with_memory(4 * MIB), env());
    assert!(verify_memory_requirement(&path, &large) > 5 * MIB && verify_memory_requirement(&path, &small) < 3 * MIB);
    assert!(read(&path, &small).unwrap() == read(&path, &large).unwrap());
    assert!(small.temp_space.written_bytes() > 0 && large.temp_space.written_bytes() == 0);
}

#[test]
fn page_that_cannot_fit_is_rejected_with_its_size() {
    let one_page = create_properties().set_dictionary_enabled(false).set_data_page_size_limit(usize::MAX);
    let path = write_reference_file(
        &create_numbered_batch(200_000).project(&[1]).unwrap(),
        one_page.set_data_page_row_count_limit(usize::MAX),
    );
    let rejection = read(&path, &RuntimeEnv::with_memory(2 * MIB));
    assert_eq!(rejection.as_ref().unwrap_err().kind(), ErrorKind::Budget);
    assert_rejected(rejection, &[path.to_str().unwrap(), "Parquet page", "needs 2."]);
}

#[test]
fn oversized_row_is_reserved_up_to_the_row_limit() {
    let texts = StringArray::from(vec!["a".into(), "b".repeat(MIB), "c".into()]);
    let path = write_reference_file(&batch([("v", Arc::new(texts))]), create_properties());
    let large_env = RuntimeEnv::with_memory(32 * MIB);
    assert_eq!(
        read(&path, &large_env).unwrap().iter().map(|row| format_row(row).len()).collect::<Vec<_>>(),
        [1, MIB, 1]
    );
    assert!(large_env.memory_pool.peak_bytes() >= 4 * MIB && large_env.memory_pool.available_bytes() == 32 * MIB);
    assert_rejected(read(&path, &RuntimeEnv::with_memory(12 * MIB)), &["row 2", "a row needs at least 1"]);
}

#[test]
fn sink_stays_within_its_memory_requirement() {
    for (width, longest) in [(3, 40), (300, 40), (2, 200_000)] {
        let columns: Vec<_> = (0..width).map(|index| Column::new(index.to_string(), DataType::Text)).collect();
        let text = |seed: u64| {
            let len = if seed.is_multiple_of(20_001) { longest } else { 20 };
            Value::Text((0..len).map(|index| b'0' + (hash_seed(seed + index) % 64) as u8).collect())
        };
        let row = |row: u64| cells((0..width).map(|column| text(row * width + column)));
        let batches: Vec<_> = (0..300_000 / width).map(row).collect::<Vec<_>>().chunks(20).map(<[_]>::concat).collect();
        let fill = |sink: &dyn TableSink| {
            let peak = measure_peak_bytes(|| {
                let mut writer = sink.create_writer(false).unwrap();
                batches.iter().for_each(|batch| writer.push_rows(batch, NO_WAIT).unwrap());
                writer.close().and_then(|()| sink.finish()).unwrap();
            });
            assert!(
                peak <= sink.get_memory_requirement(64 * KIB).get_total_bytes(1),
                "{peak} bytes for {width} columns"
            );
            Ok(())
        };
        let path = write_with(&columns, MIB, &env(), fill).unwrap();
        assert!(open_reference_reader(&path).metadata().num_row_groups() > 2);
        assert_eq!(reference_read(&path).num_rows() as u64, 300_000 / width);
    }
}

#[test]
fn sample_uses_the_memory_that_is_reserved_for_the_scan() {
    let (path, env) = (write_reference_file(&create_numbered_batch(1000), create_properties()), env());
    let table = open(&path, &env).unwrap();
    let _reserved = env.memory_pool.reserve(env.memory_pool.available_bytes(), "a scan").unwrap();
    let mut row_count = 0;
    table.sample(&create_request(&*table), &mut |row_batch| row_count += row_batch.row_count()).unwrap();
    assert_eq!(row_count, 1000);
}

/// Returns a column of lists of structs with 200 members, and a row of `element_count` structs whose members are null.
fn create_sparse_row(element_count: usize) -> (Column, Vec<u8>) {
    let members = (0..200).map(|index| (format!("m{index}"), DataType::Int)).collect();
    let json = format!("[{}]", vec!["{}"; element_count].join(","));
    let row = cells([Value::Nested { json: json.as_bytes(), native: &[] }]);
    (Column::new("v", DataType::List(DataType::Struct(members).into())), row)
}

#[test]
fn arrow_sink_stays_within_its_memory_requirement_when_nulls_expand() {
    let (nested_column, nested_row) = create_sparse_row(5);
    let wide_binary = arrow_array::FixedSizeBinaryArray::new_null(4096, 1);
    let table =
        open(&write_reference_file(&batch([("v", Arc::new(wide_binary))]), create_properties()), &env()).unwrap();
    for (column, row, row_count) in
        [(nested_column, nested_row, 2000), (table.columns()[0].clone(), cells([Value::Null]), 20_000)]
    {
        let (env, rows) = (RuntimeEnv::with_memory(16 * MIB), row.repeat(row_count));
        let delivered_count = Arc::new(AtomicUsize::new(0));
        let counter = delivered_count.clone();
        let sink = create_arrow_sink(&[column], 0, &env, move |batch| {
            counter.fetch_add(batch.num_rows(), Relaxed);
            Ok(())
        })
        .unwrap();
        let peak = measure_peak_bytes(|| write_to_sink(&sink, std::slice::from_ref(&rows)).unwrap());
        assert!(peak <= sink.get_memory_requirement(64 * KIB).get_total_bytes(1), "{peak} bytes were allocated");
        let vectors = transpose_rows(&vec![row; row_count]);
        let peak = measure_peak_bytes(|| write_vectors_to_sink(&sink, &vectors).unwrap());
        assert!(peak <= sink.get_memory_requirement(64 * KIB).get_total_bytes(1), "{peak} bytes for vectors");
        assert_eq!((delivered_count.load(Relaxed), env.memory_pool.peak_bytes()), (2 * row_count, 0));
    }
}

#[test]
fn arrow_sink_rejects_a_row_that_expands_beyond_the_budget() {
    let (column, row) = create_sparse_row(5000);
    let sink = create_arrow_sink(&[column], 0, &RuntimeEnv::with_memory(16 * MIB), |_| Ok(())).unwrap();
    let rows = [row];
    assert_eq!(write_to_sink(&sink, &rows).unwrap_err().kind(), ErrorKind::Budget);
    assert_eq!(write_vectors_to_sink(&sink, &transpose_rows(&rows)).unwrap_err().kind(), ErrorKind::Budget);
}

#[test]
fn arrow_sink_stays_within_its_memory_requirement_for_distinct_strings() {
    let dictionary = arrow_array::DictionaryArray::<Int64Type>::from_iter(["a"]);
    for array in [Arc::new(dictionary) as ArrayRef, Arc::new(arrow_array::StringViewArray::from(vec!["a"]))] {
        let table = open(&write_reference_file(&batch([("v", array)]), create_properties()), &env()).unwrap();
        let sink = create_arrow_sink(table.columns(), 0, &env(), |_| Ok(())).unwrap();
        for (row_count, width) in [(250_000, 1), (7000, 1000)] {
            let create_row = |index| cells([Value::text(format!("{index:width$}").as_bytes())]);
            let rows = Vec::from_iter((0..row_count).map(create_row));
            let (vectors, rows) = (transpose_rows(&rows), rows.concat());
            let peak = measure_peak_bytes(|| {
                let mut writer = sink.create_writer(true).unwrap();
                writer.push_rows(&rows, NO_WAIT).unwrap();
                drop(writer);
                write_vectors_to_sink(&sink, &vectors).unwrap();
            });
            assert!(peak <= sink.get_memory_requirement(64 * KIB).get_total_bytes(1), "{peak} bytes were allocated");
        }
    }
}
