//! Ordered Parquet output from writers that choose when to wait for earlier morsels.

use std::cell::Cell;
use std::ops::Range;
use std::path::Path;

use spilljoin_common::{KIB, MIB, Result, Sequencer, run_parallel};
use spilljoin_types::{
    Column, ColumnBatch, ColumnVector, DataType, FixedType, MAX_VECTOR_ROWS, SinkWriter, TableSink, Value,
    VectorValues, WaitFn,
};
use tempfile::TempPath;

use crate::column_batches::*;
use crate::memory::measure_peak_bytes;
use crate::support::*;

const ROW_COUNT: usize = 200_000;

/// Calls `test` with a table of unique numbers, repeated names and lists. The last two have nulls.
fn with_table(test: impl FnOnce(&[Column], &[ColumnVector<'_>])) {
    let numbers = Vec::from_iter((0..ROW_COUNT as u64).map(|row| hash_seed(row).to_le_bytes()));
    let names = Strings::new((0..300).map(|index| format!("name {index}")));
    let lists = (0..300).map(|index| format!("{:?}", vec![index; index % 3]));
    let lists = Strings::new(lists.map(|json| cells([Value::Nested { json: json.as_bytes(), native: &[] }])));
    let indexes = create_indexes(ROW_COUNT, 300, true);
    let types = [("number", DataType::Int), ("name", DataType::Text), ("list", DataType::List(DataType::Int.into()))];
    let vectors = [
        create_vector(VectorValues::Fixed64(FixedType::Int, &numbers), None, false),
        create_vector(names.as_text(), Some(&indexes), true),
        create_vector(lists.as_cells(), Some(&indexes), false),
    ];
    test(&types.map(|(name, data_type)| Column::new(name, data_type)), &vectors);
}

/// Passes `rows` to `writer`. Every third batch is binary rows.
fn push_morsel(
    writer: &mut dyn SinkWriter,
    vectors: &[ColumnVector<'_>],
    rows: Range<usize>,
    wait: WaitFn<'_>,
) -> Result<()> {
    for start in rows.clone().step_by(MAX_VECTOR_ROWS) {
        let rows = start..rows.end.min(start + MAX_VECTOR_ROWS);
        if start % 3 == 0 {
            writer.push_rows(&encode_rows(vectors, rows), wait)?;
        } else {
            let batch = ColumnBatch { row_count: rows.len(), vectors: &slice_vectors(vectors, rows) };
            assert!(writer.try_push_columns(&batch, wait)?);
        }
    }
    Ok(())
}

/// Writes morsels that end at the rows `ends`, on `thread_count` threads.
fn write_morsels(
    columns: &[Column],
    vectors: &[ColumnVector<'_>],
    ends: &[usize],
    thread_count: usize,
    memory_bytes: usize,
) -> TempPath {
    let (env, sequencer) = (env(), Sequencer::default());
    let fill = |sink: &dyn TableSink| {
        let writers = Vec::from_iter((0..thread_count).map(|thread| (thread, sink.create_writer(true).unwrap())));
        run_parallel(writers, &env.cancellation, |(thread, mut writer)| {
            for index in (thread..ends.len()).step_by(thread_count) {
                let wait = || sequencer.wait_for_predecessors(index as u64, &env.cancellation);
                push_morsel(&mut *writer, vectors, ends[..index].last().map_or(0, |end| *end)..ends[index], &wait)?;
                writer.end_morsel(&wait)?;
                sequencer.mark_finished(index as u64);
            }
            writer.close()
        })?;
        sink.finish()
    };
    write_with(columns, memory_bytes, &env, fill).unwrap()
}

fn list_row_counts(path: &Path) -> Vec<i64> {
    open_reference_reader(path).metadata().row_groups().iter().map(|row_group| row_group.num_rows()).collect()
}

#[test]
fn small_morsels_share_a_row_group_and_large_ones_have_their_own() {
    with_table(|columns, vectors| {
        let expected = reference_read(&write_vectors(columns, vectors, ROW_COUNT).unwrap());
        let small_ends =
            Vec::from_iter((1..=20).flat_map(|index| [index * 10_000 - 7, index * 10_000, index * 10_000]));
        let mixed_ends = [5000, 9000, 100_000, 101_000, 110_000, ROW_COUNT];
        for (ends, thread_count, memory_bytes, row_counts) in [
            (&small_ends[..], 2, 64 * MIB, Some(&[200_000][..])),
            (&mixed_ends, 3, 64 * MIB, Some(&[9000, 91_000, 10_000, 90_000])),
            (&mixed_ends, 1, 64 * MIB, Some(&[200_000])),
            (&small_ends, 2, 4 * MIB, None),
            (&mixed_ends, 3, 4 * MIB, None),
            (&mixed_ends, 3, MIB, None),
        ] {
            let path = write_morsels(columns, vectors, ends, thread_count, memory_bytes);
            assert!(reference_read(&path) == expected, "{thread_count} threads, {memory_bytes} bytes");
            if let Some(row_counts) = row_counts {
                assert_eq!(list_row_counts(&path), row_counts);
                assert_eq!(list_page_encodings(&path, 0, 1), [parquet::basic::Encoding::RLE_DICTIONARY]);
            }
        }
    });
}

#[test]
fn morsel_that_fits_its_quota_is_encoded_before_its_writer_waits() {
    with_table(|columns, vectors| {
        let fill = |sink: &dyn TableSink| {
            let [mut first, mut second] = [(); 2].map(|()| sink.create_writer(true).unwrap());
            let reject_wait = || Err(spilljoin_common::Error::internal("a writer waited before its morsel ended"));
            push_morsel(&mut *second, vectors, 10_000..ROW_COUNT, &reject_wait)?;
            push_morsel(&mut *first, vectors, 0..10_000, &reject_wait)?;
            for mut writer in [first, second] {
                let has_waited = Cell::new(false);
                writer.end_morsel(&|| {
                    has_waited.set(true);
                    Ok(())
                })?;
                assert!(has_waited.get());
                writer.close()?;
            }
            sink.finish()
        };
        assert_eq!(list_row_counts(&write_with(columns, 64 * MIB, &env(), fill).unwrap()), [10_000, 190_000]);
    });
}

#[test]
fn ordered_writers_stay_within_the_memory_requirement() {
    with_table(|columns, vectors| {
        let fill = |sink: &dyn TableSink| {
            let peak_bytes = measure_peak_bytes(|| {
                let mut writers = [(); 2].map(|()| sink.create_writer(true).unwrap());
                for start in (0..ROW_COUNT).step_by(20_000).cycle().take(30) {
                    for writer in &mut writers {
                        push_morsel(&mut **writer, vectors, start..start + 20_000, &|| Ok(())).unwrap();
                    }
                    writers.iter_mut().for_each(|writer| writer.end_morsel(&|| Ok(())).unwrap());
                }
                writers.iter_mut().try_for_each(|writer| writer.close()).and_then(|()| sink.finish()).unwrap();
            });
            assert!(peak_bytes <= sink.get_memory_requirement(64 * KIB).get_total_bytes(2), "{peak_bytes} bytes");
            Ok(())
        };
        assert!(list_row_counts(&write_with(columns, 6 * MIB, &env(), fill).unwrap()).len() > 2);
    });
}

#[test]
fn writer_waits_before_it_reserves_memory_for_an_oversized_row() {
    let json = format!("{:?}", vec![1; 100_000]);
    let list = (DataType::List(DataType::Int.into()), Value::Nested { json: json.as_bytes(), native: &[] });
    for (data_type, value) in [list, (DataType::Text, Value::text(&vec![b'x'; 2 * MIB]))] {
        let (env, row, has_waited) = (env(), cells([value]), Cell::new(false));
        let wait = || {
            assert!(has_waited.replace(true) || env.memory_pool.peak_bytes() == 0);
            Ok(())
        };
        let fill = |sink: &dyn TableSink| {
            let [mut writer, _] = [(); 2].map(|()| sink.create_writer(true).unwrap());
            writer.push_rows(&row, &wait)?;
            writer.end_morsel(&wait).and_then(|()| writer.close()).and_then(|()| sink.finish())
        };
        let path = write_with(&[Column::new("v", data_type)], 8 * MIB, &env, fill).unwrap();
        assert!(has_waited.get() && env.memory_pool.peak_bytes() > 0);
        assert!(format_row(&read(&path, &env).unwrap()[0]) == format_row(&row).replace(' ', ""));
    }
}
