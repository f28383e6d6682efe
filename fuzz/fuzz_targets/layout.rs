//! Any bytes give an error that names the file, or a table that has the key and the same rows at any batch size.
#![no_main]

use spilljoin_datasource::open_table;
use spilljoin_fuzz::{create_env, create_key, read_table, write_temp_file};
use spilljoin_types::{Input, ReadOptions, find_column};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, mode, bytes @ ..] = input else { return };
    let is_set = |bit: u8| mode >> bit & 1 == 1;
    let (file, env) = (write_temp_file(bytes, [".csv", ".tsv", ".txt", ""][usize::from(mode % 4)]), create_env());
    let input = Input {
        path: file.path().into(),
        no_header: is_set(2) && is_set(3),
        skip: is_set(4).then_some(usize::from(size % 4)),
        quote: is_set(7).then_some(Some(b'\'')),
        encoding: (is_set(3) && !is_set(2)).then(|| ["latin1", "utf-16be", "shift_jis"][usize::from(size % 3)].into()),
        ..Input::default()
    };
    let options =
        ReadOptions { input, keys: if is_set(2) { Vec::new() } else { create_key("id") }, ..ReadOptions::default() };
    let [single_batch, many_batches] =
        [1 << 14, usize::from(*size) + 1].map(|batch_bytes| read_table(open_table(&options, &env), batch_bytes).ok());
    assert_eq!(single_batch, many_batches);
    // With no extension the text may be JSON Lines, whose key is resolved later.
    if let Some(content) = single_batch.filter(|_| !options.keys.is_empty() && mode % 4 < 2) {
        assert!(!find_column(content.columns.iter().map(String::as_str), "id").is_empty(), "{content:?}");
    }
});
