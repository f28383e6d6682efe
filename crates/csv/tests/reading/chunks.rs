//! The rows do not depend on the chunk boundaries.
#![cfg(test)]

use std::sync::{Arc, Mutex};

use spilljoin_common::{KIB, MIB};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{BadRows, Input, ReadOptions, ScanRequest, SkippedRows};

use crate::support::{Files, Row, collect_rows, create_keyed_options, create_numbered_csv, create_request, gzip, read};

const EDGE_CASE_TEXT: &str =
    "\u{feff}id,part\r\n1,\"a\nb,c\n2,d\"\n\n2,3\" bolt\r\n , \r3,\"\"\"\r\n\"\"\"\r4,é€\n\"5\",\"\"\n,\"\n\"\n6,end";

fn get_edge_case_rows() -> Vec<Row> {
    let rows = [
        (2, "1", "a\nb,c\n2,d"),
        (6, "2", "3\" bolt"),
        (8, "3", "\"\r\n\""),
        (10, "4", "é€"),
        (11, "5", ""),
        (12, "", "\n"),
        (14, "6", "end"),
    ];
    rows.map(|(line, id, part)| (line, vec![id.to_owned(), part.to_owned()])).to_vec()
}

#[test]
fn edge_case_rows_do_not_depend_on_batch_size() {
    let utf16 = EDGE_CASE_TEXT.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [EDGE_CASE_TEXT.as_bytes().to_vec(), gzip(EDGE_CASE_TEXT), utf16] {
        let files = Files::csv(bytes);
        for (batch_bytes, readers) in (1..=EDGE_CASE_TEXT.len()).flat_map(|size| [(size, 1), (size, 3)]) {
            let table = files.open(&create_keyed_options("id")).unwrap();
            assert_eq!(
                read(&*table, &create_request(batch_bytes, readers)).unwrap(),
                get_edge_case_rows(),
                "{batch_bytes}"
            );
            assert_eq!(table.get_skipped_rows(), SkippedRows { empty_count: 2, bad_count: 0 });
        }
    }
}

#[test]
fn scan_from_any_position_gives_the_remaining_rows() {
    let files = Files::csv(EDGE_CASE_TEXT);
    let table = files.open(&create_keyed_options("id")).unwrap();
    for batch_bytes in 1..40 {
        let (mut reader, mut seen) = (table.scan(&create_request(batch_bytes, 1)).unwrap().create_reader().unwrap(), 0);
        while let Some(batch) = reader.next_batch().unwrap() {
            let rest = ScanRequest { single_file: Some((0, Some(batch.position.unwrap()))), ..create_request(9, 1) };
            assert_eq!(read(&*table, &rest).unwrap(), get_edge_case_rows()[seen..]);
            seen += batch.row_count();
        }
    }
}

#[test]
fn skipped_rows_count_once_however_scans_overlap() {
    let files = Files::csv(format!("id,part\n{}last", "1,a\nshort\r\n\n\"x\"y,b\n".repeat(20)));
    let rejected = Arc::new(Mutex::new(Vec::new()));
    let kept = rejected.clone();
    let rejects = Arc::new(move |rows: &[u8]| {
        kept.lock().unwrap().extend_from_slice(rows);
        Ok(())
    });
    let table = files
        .open(&ReadOptions {
            input: Input { bad_rows: BadRows::Skip, ..Input::default() },
            rejected_row_handler: Some(rejects),
            ..create_keyed_options("id")
        })
        .unwrap();
    table.sample(&create_request(50, 1), &mut |_| {}).unwrap();
    table.scan(&create_request(50, 1)).unwrap().create_reader().unwrap().next_batch().unwrap();
    for batch_bytes in [111, 13] {
        assert_eq!(read(&*table, &create_request(batch_bytes, 3)).unwrap().len(), 20);
        assert_eq!(table.get_skipped_rows(), SkippedRows { empty_count: 20, bad_count: 41 });
    }
    assert_eq!(*rejected.lock().unwrap(), ("short\r\n\"x\"y,b\n".repeat(20) + "last\n").as_bytes());
}

#[test]
fn short_rows_are_padded_in_batches_of_bounded_size() {
    let header: Vec<String> = (0..1000).map(|column| format!("c{column}")).collect();
    let files = Files::csv(header.join(",") + "\n" + &"x\n".repeat(3000));
    let table = files
        .open(&ReadOptions {
            input: Input { bad_rows: BadRows::Pad, ..Input::default() },
            ..create_keyed_options("c0")
        })
        .unwrap();
    let (request, mut rows) = (create_request(4 * KIB, 1), 0);
    let mut reader = table.scan(&request).unwrap().create_reader().unwrap();
    while let Some(batch) = reader.next_batch().unwrap() {
        assert!(
            batch.bytes.len() + 4 * batch.field_ends.len() < table.get_memory_requirement(&request).per_thread_bytes
        );
        for row in 0..batch.row_count() {
            assert_eq!(batch.get_row_id(row).line(), rows + 2);
            assert!(!batch.get_value(row, 0).is_null() && batch.get_value(row, 999).is_null());
            rows += 1;
        }
    }
    assert_eq!(rows, 3000);
}

#[test]
fn mapped_windows_are_read_without_copying() {
    spilljoin_storage::enable_file_mapping();
    let text = create_numbered_csv(0..160_000);
    let files = Files { env: RuntimeEnv::with_memory(256 * MIB), ..Files::csv(&text) };
    let table = files.open(&create_keyed_options("id")).unwrap();
    let rows = read(&*table, &create_request(128 * KIB, 3)).unwrap();
    assert_eq!(rows.len(), 160_000);
    assert!(rows.iter().zip(0..).all(|((line, row), id)| *line == 2 + 2 * id && row[0] == id.to_string()));
    let (mut reader, mut stored) = (table.scan(&create_request(128 * KIB, 1)).unwrap().create_reader().unwrap(), 0);
    while let Some(batch) = reader.next_batch().unwrap() {
        assert!(batch.is_last_in_morsel, "a quoted newline misled the guess");
        stored += batch.stored_bytes;
    }
    assert_eq!(stored, text.len() as u64);
}

#[test]
fn oversized_rows_are_reserved_one_at_a_time() {
    let row = format!("1,\"{}\"\n2,small\n", "line,\n".repeat(50_000));
    for bytes in [format!("id,part\n{}", row.repeat(4)).into_bytes(), gzip(format!("id,part\n{}", row.repeat(4)))] {
        let files = Files::csv(bytes);
        let table = files.open(&create_keyed_options("id")).unwrap();
        let rows = read(&*table, &create_request(8 * KIB, 3)).unwrap();
        assert_eq!(rows.iter().map(|(_, row)| row[1].len()).collect::<Vec<_>>(), [300_000, 5].repeat(4));
        assert_eq!(
            (files.env.memory_pool.peak_bytes(), files.env.memory_pool.available_bytes()),
            (4 * 300_005, 32 * MIB)
        );
    }
}

#[test]
fn sample_spans_the_table_and_estimates_its_rows() {
    let many_files = Files::new((0..50).map(|file_index| {
        (format!("{file_index}.csv"), create_numbered_csv(file_index * 2000..(file_index + 1) * 2000))
    }));
    for files in [Files::csv(create_numbered_csv(0..100_000)), many_files] {
        let (table, mut ids) = (files.open(&create_keyed_options("id")).unwrap(), Vec::<u32>::new());
        let mut visit = |batch: &spilljoin_types::RowBatch<'_>| {
            ids.extend(collect_rows(batch).iter().map(|(_, row)| row[0].parse::<u32>().unwrap()))
        };
        let estimate = table.sample(&create_request(64 * KIB, 1), &mut visit).unwrap().unwrap();
        assert!((90_000..110_000).contains(&estimate), "{estimate}");
        assert!(ids.is_sorted() && ids[0] == 0 && ids[ids.len() - 1] > 95_000 && ids.len() < 50_000);
    }
    let files = Files::csv(b"id,part\n1,a\nbad\n2,\xff\n3,c");
    assert_eq!(
        files.open(&create_keyed_options("id")).unwrap().sample(&create_request(1, 1), &mut |_| {}).unwrap(),
        Some(2)
    );
}

#[test]
fn oversized_row_reports_its_size_even_when_little_memory_is_free() {
    for (field_bytes, expected_message) in [(3 * MIB, "raise --memory to 49MiB"), (MIB, "a very large row needs")] {
        let files = Files::csv(create_numbered_csv(0..100) + "1," + &"x".repeat(field_bytes) + "\n");
        let table = files.open(&create_keyed_options("id")).unwrap();
        let _other_memory = files.env.memory_pool.reserve(30 * MIB, "another operator").unwrap();
        let message = read(&*table, &create_request(8 * KIB, 2)).unwrap_err().to_string();
        assert!(message.contains(expected_message), "{message}");
    }
}
