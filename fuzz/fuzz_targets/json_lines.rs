//! JSON Lines gives the same rows at any batch size, and accepted lines match serde_json's parse.
#![no_main]

use serde::de::IgnoredAny;
use serde_json::Value;
use spilljoin_datasource::open_table;
use spilljoin_fuzz::{create_env, read_table, write_temp_file};
use spilljoin_types::{BadRows, Format, Input, ReadOptions};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [size, mode, rest @ ..] = input else { return };
    // A fixed first line prevents detection as a compressed file or another encoding.
    let text = [b"{\"id\":0}\n", rest].concat();
    let bad_rows = if mode % 2 == 0 { BadRows::Error } else { BadRows::Skip };
    let (file, env) = (write_temp_file(&text, ".jsonl"), create_env());
    let input = Input { path: file.path().into(), format: Some(Format::Jsonl), bad_rows, ..Input::default() };
    let options = ReadOptions { input, ..ReadOptions::default() };
    let [single_batch, many_batches] =
        [text.len(), usize::from(*size) + 1].map(|batch_bytes| read_table(open_table(&options, &env), batch_bytes));
    assert_eq!(single_batch, many_batches);

    let Ok(content) = single_batch else { return };
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').collect();
    let nonblank_line_count = lines.iter().filter(|line| !line.trim_ascii().is_empty()).count();
    assert_eq!(content.rows.len() + content.skipped.bad_count as usize, nonblank_line_count);
    for (line, values) in &content.rows {
        // A form feed after the object is white space here, though not in JSON.
        let line = lines[*line as usize - 1].trim_ascii_end();
        serde_json::from_slice::<IgnoredAny>(line).unwrap();
        // serde_json has no value for a number past the range of a float.
        let Ok(Value::Object(fields)) = serde_json::from_slice(line) else { continue };
        assert!(fields.keys().all(|name| content.columns.contains(name)));
        for (name, actual) in content.columns.iter().zip(values) {
            match fields.get(name).unwrap_or(&Value::Null) {
                Value::Null => assert_eq!(actual, ""),
                Value::String(expected) => assert_eq!(actual, expected),
                expected => assert_eq!(&serde_json::from_str::<Value>(actual).unwrap(), expected),
            }
        }
    }
});
