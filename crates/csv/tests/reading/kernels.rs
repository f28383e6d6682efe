//! Every kernel agrees with the state machine, and on well-formed text with the csv crate.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spilljoin_csv::Kernel;
use spilljoin_types::{BadRows, Input, ReadOptions};

use crate::support::{Files, create_keyed_options, create_request, read};

fn generate_text(parts: &'static [&'static str], max_count: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 0..max_count).prop_map(|parts| parts.concat())
}

/// Generates rows of three fields, each unquoted or properly quoted.
fn generate_well_formed_rows() -> impl Strategy<Value = String> {
    let quoted = generate_text(&["a", "long words", ",", "\"\"", "\n", "\r\n", "\r", "é"], 12)
        .prop_map(|text| format!("\"{text}\""));
    let field = prop_oneof![generate_text(&["a", "1234567", " ", "€", "\0"], 4), quoted].boxed();
    let row = (field.clone(), field, prop::sample::select(&["\n", "\r\n", "\r"][..]));
    let row = row.prop_map(|(first, last, ending)| format!("{first},k,{last}{ending}"));
    prop::collection::vec(row, 0..30).prop_map(|rows| rows.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn well_formed_text_reads_as_the_csv_crate_reads_it(rows in generate_well_formed_rows(), batch_bytes in 1..600usize) {
        let text = format!("id,b,c\n{rows}");
        let records = csv::Reader::from_reader(text.as_bytes()).into_records();
        let expected: Vec<Vec<String>> = records.map(|record| record.unwrap().iter().map(String::from).collect()).collect();
        let files = Files::csv(&text);
        for kernel in Kernel::available() {
            let rows = read(&*files.open_with(kernel, &create_keyed_options("id")).unwrap(), &create_request(batch_bytes, 1)).unwrap();
            prop_assert_eq!(&rows.into_iter().map(|(_, row)| row).collect::<Vec<_>>(), &expected, "{}", kernel.name());
        }
    }

    #[test]
    fn any_text_gives_the_rows_lines_and_error_of_the_state_machine(
        rows in generate_well_formed_rows(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\",\n\r x\xc3"[..])), 0..3),
        bad_rows in prop::sample::select(&[BadRows::Error, BadRows::Pad, BadRows::Skip][..]),
        quote in prop::sample::select(&[None, None, None, Some(None)][..]),
        header in prop::sample::select(&["id,b,c\n", "id,b,c\n", "id,b,c\n", "id, b, c\n", "id\n"][..]),
        batch_bytes in 1..600usize,
    ) {
        let mut rows = rows.into_bytes();
        for (index, byte) in damage {
            rows.insert(index.index(rows.len() + 1), byte);
        }
        let (files, options) = (Files::csv([header.as_bytes(), &rows].concat()), ReadOptions { input: Input { bad_rows, quote, ..Input::default() }, ..create_keyed_options("id") });
        let result = |kernel, batch_bytes, readers| {
            let table = files.open_with(kernel, &options).unwrap();
            read(&*table, &create_request(batch_bytes, readers)).map(|rows| (rows, table.get_skipped_rows())).map_err(|error| error.to_string())
        };
        let expected = result(Kernel::available()[0], 1 << 20, 1);
        for kernel in Kernel::available() {
            prop_assert_eq!(&result(kernel, batch_bytes, 2), &expected, "{}", kernel.name());
            prop_assert_eq!(&result(kernel, 1 << 20, 1), &expected, "{}", kernel.name());
        }
    }
}

#[test]
fn every_kernel_indexes_well_formed_text_without_copying() {
    // The state machine would end each row with a bare LF.
    let dense = format!("x{}\r\n", ",".repeat(199)).repeat(3);
    for (header, rows, quote) in [
        ("id,b\n", "\"1\",\"a\"\"\r\nb\"\r\n2,é\n3,\r".repeat(40), None),
        ("id,b\n", "\"1,3\" bolt\r\n".repeat(40), Some(None)),
        (&format!("id{}\n", ",c".repeat(199)), dense, None),
    ] {
        let files = Files::csv(format!("{header}{rows}"));
        for kernel in Kernel::available().into_iter().skip(1) {
            let table = files
                .open_with(
                    kernel,
                    &ReadOptions { input: Input { quote, ..Input::default() }, ..create_keyed_options("id") },
                )
                .unwrap();
            let mut reader = table.scan(&create_request(10_000, 1)).unwrap().create_reader().unwrap();
            assert_eq!(reader.next_batch().unwrap().unwrap().bytes, rows.as_bytes(), "{}", kernel.name());
        }
    }
}
