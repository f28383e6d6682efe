//! Under `BadRows::Skip` only the first line of a malformed row is dropped, at any chunk boundary.
#![cfg(test)]

use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spilljoin_common::{KIB, MIB};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{BadRows, Input, ReadOptions};

use crate::support::{Files, Row, create_keyed_options, create_request, gzip, read};

/// Returns the rows and the rejected text.
fn read_skipping(files: &Files, batch_bytes: usize, reader_count: usize) -> (Vec<Row>, String) {
    let rejected = Arc::new(Mutex::new(Vec::new()));
    let sink = rejected.clone();
    let rejects = Arc::new(move |rows: &[u8]| {
        sink.lock().unwrap().extend_from_slice(rows);
        Ok(())
    });
    let options = ReadOptions {
        input: Input { bad_rows: BadRows::Skip, delimiter: Some(b','), skip: Some(0), ..Input::default() },
        rejected_row_handler: Some(rejects),
        ..create_keyed_options("id")
    };
    let table = files.open(&options).unwrap();
    // A scan that stops early must not make the next one repeat or miss a rejected line.
    table.scan(&create_request(batch_bytes / 2 + 3, 1)).unwrap().create_reader().unwrap().next_batch().unwrap();
    let rows = read(&*table, &create_request(batch_bytes, reader_count)).unwrap();
    let rejected_text = String::from_utf8(rejected.lock().unwrap().clone()).unwrap();
    (rows, rejected_text)
}

#[test]
fn stray_quote_drops_one_row_at_every_batch_size() {
    let text = "id,part\n1,\"open\r\n2,b\n3,5\" bolt\n4,\"two\nlines\"\n5,\"unclosed\n6,f\n7,g";
    let expected_rows = [(3, "2", "b"), (4, "3", "5\" bolt"), (5, "4", "two\nlines"), (8, "6", "f"), (9, "7", "g")];
    let expected_rows = expected_rows.map(|(line, id, part)| (line, vec![id.to_owned(), part.to_owned()])).to_vec();
    let expected = (expected_rows, "1,\"open\r\n5,\"unclosed\n".to_owned());
    for files in [Files::csv(text), Files::csv(gzip(text))] {
        for batch_bytes in 1..=text.len() {
            assert_eq!(read_skipping(&files, batch_bytes, 1 + batch_bytes % 3), expected, "{batch_bytes}");
        }
    }
}

#[test]
fn quote_open_past_the_row_limit_drops_one_row() {
    let rows: String = (1..150_000).map(|id| format!("{id},some part\n")).collect();
    let text = format!("id,part\n0,\"open\n{rows}");
    for bytes in [text.clone().into_bytes(), gzip(&text)] {
        let files = Files { env: RuntimeEnv::with_memory(16 * MIB), ..Files::csv(bytes) };
        let (rows, rejected_text) = read_skipping(&files, 16 * KIB, 3);
        assert_eq!((rows.len(), &*rejected_text), (149_999, "0,\"open\n"));
        assert!(rows.iter().all(|(line, row)| (line - 2).to_string() == row[0]));
        assert_eq!(files.env.memory_pool.available_bytes(), 16 * MIB);
    }
}

#[test]
fn oversized_field_of_many_lines_is_rejected_and_not_skipped() {
    let text = format!("id,part\n0,\"{}\"\n", "some prose\n".repeat(150_000));
    let files = Files { env: RuntimeEnv::with_memory(16 * MIB), ..Files::csv(text) };
    let table = files
        .open(&ReadOptions {
            input: Input { bad_rows: BadRows::Skip, ..Input::default() },
            ..create_keyed_options("id")
        })
        .unwrap();
    assert!(read(&*table, &create_request(16 * KIB, 2)).unwrap_err().to_string().contains("raise --memory"));
}

#[test]
fn lines_that_each_reopen_a_quote_are_skipped_one_by_one() {
    // Without a limit on quoted fields, the row that starts on each line would extend to the end of the file.
    let lines = "a\",\"b\n".repeat(200_000);
    let (rows, rejected_text) = read_skipping(&Files::csv(format!("id,part\n{lines}")), 16 * KIB, 2);
    assert!(rows.is_empty() && rejected_text == lines);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rows_and_rejects_do_not_depend_on_the_batch_size(
        parts in prop::collection::vec(prop::sample::select(&["1,a\n", "\"", ",\"", "\",", "x", ",", "\n", "\r\n", "\r"][..]), 0..40),
        batch_bytes in 1..40usize,
    ) {
        let files = Files::csv(format!("id,part\n{}", parts.concat()));
        prop_assert_eq!(read_skipping(&files, batch_bytes, 2), read_skipping(&files, MIB, 1));
    }
}
