//! Every kernel matches the state machine at any batch size, and the state machine the csv crate on accepted input.
#![no_main]

use spilljoin_csv::{Kernel, TextSource, open_delimited_with};
use spilljoin_fuzz::{create_env, read_table, write_temp_file};
use spilljoin_storage::InputFile;
use spilljoin_types::{BadRows, Input, ReadOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, mode, rows @ ..] = input else { return };
    let (batch_bytes, mode) = (usize::from(*size) + 1, usize::from(*mode));
    let (header, has_quotes) = (["a,b,c\n", "a,b\r\n", "a\n", "a, b\n"][mode % 4], mode / 4 % 2 == 0);
    let input = Input {
        delimiter: Some(b','),
        skip: Some(0),
        no_backslash_null: true,
        quote: Some(has_quotes.then_some(b'"')),
        bad_rows: [BadRows::Error, BadRows::Pad, BadRows::Skip][mode / 8 % 3],
        ..Input::default()
    };
    let options = ReadOptions { input, ..ReadOptions::default() };
    let text = [header.as_bytes(), rows].concat();
    let (file, env) = (write_temp_file(&text, ".csv"), create_env());
    let open = |kernel| {
        let source = TextSource::new(InputFile::open(file.path(), &env)?, &options, &env)?;
        open_delimited_with(kernel, vec![source], &options, &env)
    };
    let expected = read_table(open(Kernel::available()[0]), text.len());
    for kernel in Kernel::available() {
        assert_eq!(read_table(open(kernel), batch_bytes), expected, "{}", kernel.name());
        assert_eq!(read_table(open(kernel), text.len()), expected, "{}", kernel.name());
    }

    if let Some(content) = expected.ok().filter(|_| options.input.bad_rows == BadRows::Error && !header.contains(' ')) {
        // A repeat of the header and a row of dashes below it are skipped, unlike the same fields in quotes.
        let is_header = |row: &Vec<String>| {
            *row == content.columns || row.iter().all(|field| field.trim().bytes().all(|byte| byte == b'-'))
        };
        let is_data_row = |row: &Vec<String>| {
            !is_header(row)
                && !row[0].starts_with('\u{feff}')
                && row.iter().any(|field| !field.trim_matches([' ', '\t']).is_empty())
        };
        let oracle = csv::ReaderBuilder::new().flexible(true).quoting(has_quotes).from_reader(&text[..]);
        let expected = oracle.into_records().map(|record| record.unwrap().iter().map(String::from).collect());
        let actual = content.rows.into_iter().map(|(_, row)| row);
        assert_eq!(Vec::from_iter(actual.filter(is_data_row)), Vec::from_iter(expected.filter(is_data_row)));
    }
});
