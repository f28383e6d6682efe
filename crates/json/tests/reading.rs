//! Reads valid and malformed JSON Lines as a table.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::{Arc, Mutex};

use spilljoin_common::{ErrorKind, MIB, Result};
use spilljoin_csv::TextSource;
use spilljoin_json::{MAX_DEPTH, open_jsonl};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{
    BadRows, DataType, Input, KeyName, MAX_COLUMNS, ReadOptions, ScanRequest, SkippedRows, TableProvider, Value,
};
use tempfile::TempDir;

struct TestTable {
    table: Box<dyn TableProvider>,
    _directory: TempDir,
}

fn open_in(env: &RuntimeEnv, file_contents: &[&[u8]], options: &ReadOptions) -> Result<TestTable> {
    let directory = TempDir::new().unwrap();
    let source = |(number, text): (usize, &&[u8])| {
        let path = directory.path().join(format!("{number}.jsonl"));
        std::fs::write(&path, text).unwrap();
        TextSource::new(InputFile::open(&path, env).unwrap(), options, env).unwrap()
    };
    let table = open_jsonl(file_contents.iter().enumerate().map(source).collect(), options, env)?;
    Ok(TestTable { table, _directory: directory })
}

fn open_with(text: &str, options: &ReadOptions) -> Result<TestTable> {
    open_in(&RuntimeEnv::with_memory(16 * MIB), &[text.as_bytes()], options)
}

fn open(text: &str) -> TestTable {
    open_with(text, &ReadOptions::default()).unwrap()
}

fn get_open_error(text: &str) -> String {
    open_with(text, &ReadOptions::default()).err().unwrap().to_string()
}

fn create_skip_options() -> ReadOptions {
    ReadOptions { input: Input { bad_rows: BadRows::Skip, ..Input::default() }, ..ReadOptions::default() }
}

fn create_request(columns: Vec<bool>, batch_bytes: usize) -> ScanRequest {
    ScanRequest::new(columns, batch_bytes)
}

fn format_value(value: &Value<'_>) -> String {
    let mut text = Vec::new();
    value.push_text(&mut text);
    let text = String::from_utf8(text).unwrap();
    match value {
        Value::Null => "-".into(),
        Value::Text(_) => format!("'{text}'"),
        _ => text,
    }
}

impl TestTable {
    fn list_data_types(&self) -> Vec<(&str, DataType)> {
        self.table.columns().iter().map(|column| (&*column.name, column.data_type.clone())).collect()
    }

    /// Returns each row as its line number and values.
    fn scan(&self, request: &ScanRequest) -> Vec<String> {
        let (mut reader, mut rows) = (self.table.scan(request).unwrap().create_reader().unwrap(), Vec::new());
        while let Some(batch) = reader.next_batch().unwrap() {
            assert_eq!(
                batch.field_count,
                request.required_columns.iter().filter(|required_columns| **required_columns).count()
            );
            for row in 0..batch.row_count() {
                let values: Vec<_> =
                    (0..batch.field_indexes.len()).map(|column| format_value(&batch.get_value(row, column))).collect();
                rows.push(format!("{}: {}", batch.get_row_id(row).line(), values.join(" ")));
            }
        }
        rows
    }

    /// Returns all rows, after checking that they do not depend on the batch size.
    fn rows(&self) -> Vec<String> {
        let scan = |bytes| self.scan(&create_request(vec![true; self.table.columns().len()], bytes));
        let rows = scan(1 << 16);
        [1, 7, 50].into_iter().for_each(|bytes| assert_eq!(scan(bytes), rows));
        rows
    }
}

#[test]
fn values_keep_their_text_and_fields_their_first_seen_order() {
    let table = open(concat!(
        "{\"n\":2.50,\"s\":\"007\",\"v\":[1, {\"a\":null}]}\n",
        "{\"n\":-1E+2,\"s\":\"\\u00e9\\\"\",\"v\":true}\n",
        " { \"late\" : \"\", \"\\u006e\" : null } \n{}",
    ));
    assert_eq!(
        table.list_data_types(),
        [
            ("n", DataType::Decimal { scale: 2 }),
            ("s", DataType::Text),
            ("v", DataType::Mixed),
            ("late", DataType::Text)
        ]
    );
    assert_eq!(
        table.rows(),
        ["1: 2.50 '007' [1, {\"a\":null}] -", "2: -1E+2 'é\"' true -", "3: - - - ''", "4: - - - -"]
    );
}

#[test]
fn scan_returns_only_the_required_columns() {
    let table = open("{\"a\":1,\"b\":2,\"c\":3}\n{\"c\":6,\"b\":5,\"a\":4}\n");
    assert_eq!(table.scan(&create_request(vec![true, false, true], 99)), ["1: 1 - 3", "2: 4 - 6"]);
    assert_eq!(table.scan(&create_request(vec![false; 3], 99)), ["1: - - -", "2: - - -"]);
}

#[test]
fn nested_types_are_inferred_from_all_lines() {
    let table = open(concat!(
        "{\"l\":[],\"s\":{\"y\":1},\"e\":{},\"z\":null,\"b\":false}\n",
        "{\"l\":[[1.5],null],\"s\":{\"x\":[\"a\",1],\"y\":null}}\n"
    ));
    let list = |data_type| DataType::List(Box::new(data_type));
    let fields = DataType::Struct(vec![("y".into(), DataType::Int), ("x".into(), list(DataType::Mixed))]);
    let lists = list(list(DataType::Decimal { scale: 1 }));
    assert_eq!(
        table.list_data_types(),
        [("l", lists), ("s", fields), ("e", DataType::Nested), ("z", DataType::Null), ("b", DataType::Bool)]
    );
}

#[test]
fn object_used_as_a_map_is_not_a_struct() {
    let padding = "x".repeat(200);
    let infer_type = |keys| {
        let text: String = (0..keys).map(|key| format!("{{\"m\":{{\"k{key}\":\"{padding}\"}}}}\n")).collect();
        open(&text).list_data_types()[0].1.clone()
    };
    assert_eq!(infer_type(1023), DataType::Struct((0..1023).map(|key| (format!("k{key}"), DataType::Text)).collect()));
    assert_eq!(infer_type(1024), DataType::Nested);
    assert_eq!(infer_type(20_000), DataType::Nested);
}

#[test]
fn field_order_and_the_first_error_do_not_depend_on_threads() {
    let mut lines: Vec<_> = (0..60_000).map(|row| format!("{{\"f{}\":{row},\"f0x\":1}}", row / 600)).collect();
    let mut expected: Vec<_> = (0..100).map(|field| format!("f{field}")).collect();
    expected.insert(1, "f0x".into());
    let good = lines.join("\n");
    lines.iter_mut().skip(30_000).step_by(500).for_each(|line| line.push('}'));
    let bad = lines.join("\n");
    for _ in 0..5 {
        assert_eq!(open(&good).list_data_types().iter().map(|(name, _)| *name).collect::<Vec<_>>(), expected);
        assert!(get_open_error(&bad).contains("0.jsonl, line 30001: invalid JSON"));
    }
}

#[test]
fn line_endings_are_equivalent_and_blank_lines_are_counted() {
    for ending in ["\n", "\r\n", "\r"] {
        let table = open(&"\u{feff}{\"a\":1}|{\"a\":2}|| \t|{\"a\":3}".replace('|', ending));
        assert_eq!(table.rows(), ["1: 1", "2: 2", "5: 3"]);
        assert_eq!(table.table.get_skipped_rows(), SkippedRows { empty_count: 2, bad_count: 0 });
    }
}

#[test]
fn null_words_apply_to_strings_only() {
    let options = ReadOptions {
        input: Input { null: vec!["NA".into(), "7".into()], ..Input::default() },
        ..ReadOptions::default()
    };
    let table = open_with("{\"a\":\"NA\"}\n{\"a\":7}\n{\"a\":\"N\\u0041\"}\n", &options).unwrap();
    assert_eq!(table.list_data_types(), [("a", DataType::Int)]);
    assert_eq!(table.rows(), ["1: -", "2: 7", "3: -"]);
}

#[test]
fn skipped_lines_appear_only_in_the_rejects() {
    let rejects = Arc::new(Mutex::new(Vec::new()));
    let kept = rejects.clone();
    let keep = move |row: &[u8]| {
        kept.lock().unwrap().extend_from_slice(row);
        Ok(())
    };
    let bad = "{\"a\":\"x\",\"ghost\":1,\n{\"a\":{\"k\":1,\"k\":2}}\r\n[INFO] junk{\"b\":1}\n";
    let options = ReadOptions { rejected_row_handler: Some(Arc::new(keep)), ..create_skip_options() };
    let table = open_with(&format!("{{\"a\":1}}\n{bad}{{\"a\":2}}\n"), &options).unwrap();
    assert_eq!(table.list_data_types(), [("a", DataType::Int)]);
    assert_eq!(table.rows(), ["1: 1", "5: 2"]);
    assert_eq!(table.table.get_skipped_rows(), SkippedRows { empty_count: 0, bad_count: 3 });
    assert_eq!(*rejects.lock().unwrap(), bad.as_bytes());
}

#[test]
fn bad_line_is_rejected_with_its_number_cause_and_flag() {
    let cases = [
        (r#"{"a":1"#, "the line ends before its object does"),
        (r#"{"é":01}"#, "at character 7: invalid number"),
        (r#"{"a":1,}"#, "trailing comma"),
        (r#"{"a":NaN}"#, "near `NaN}`"),
        (r#"{"a":1}{"a":2}"#, "trailing characters"),
        (r#"{"a":"\ud800"}"#, "escape"),
        ("{\"a\":\"\t\"}", "control character"),
        (r#"{"a":1,"\u0061":2}"#, "the field \"a\" twice"),
        (r#"{"a":[{"k":1,"j":{"k":1},"k":2}]}"#, "the field \"k\" twice"),
        ("[1]", "a JSON array"),
        ("7", "not a JSON object"),
    ];
    for (line, cause) in cases {
        let message = get_open_error(&format!("{{\"a\":1}}\n\n{line}\n{{\"a\":1}}\n"));
        for part in ["0.jsonl, line 3: ", cause, "--bad-rows skip"] {
            assert!(message.contains(part), "{message}");
        }
    }
}

#[test]
fn invalid_utf8_is_never_skipped() {
    let error = open_in(&RuntimeEnv::with_memory(16 * MIB), &[b"{}\n{\"a\":\"\xe9\"}\n"], &create_skip_options())
        .err()
        .unwrap();
    assert_eq!(error.line(), Some(2));
    assert!(error.to_string().contains("--encoding"));
}

#[test]
fn other_json_layouts_are_identified_in_the_error() {
    let long_array = format!("[{}1]", "{\"a\":true},".repeat(300_000));
    let long_object = format!("{{\n\"rows\": {long_array}\n}}");
    for (text, cause) in [
        ("[\n  {\"a\": 1}\n]\n", "a JSON array, not JSON Lines"),
        (&long_array, "a JSON array, not JSON Lines"),
        ("\n{\n  \"a\": 1\n}\n", "pretty-printed"),
        (&long_object, "pretty-printed"),
        ("a,b\n1,2\n", "not a JSON object: a,b"),
        ("", "empty"),
        ("\n\n", "empty"),
        ("{}\n", "no object has a field"),
    ] {
        for options in [ReadOptions::default(), create_skip_options()] {
            let message = open_with(text, &options).err().unwrap().to_string();
            assert!(message.contains("0.jsonl") && message.contains(cause), "{message}");
        }
    }
}

#[test]
fn nesting_depth_is_limited() {
    let nested = |depth| format!("{{\"a\":{}{}}}\n", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(open(&nested(MAX_DEPTH)).rows().len(), 1);
    assert!(get_open_error(&nested(MAX_DEPTH + 1)).contains("nested more than 64 deep"));
    assert!(get_open_error(&nested(100_000)).contains("nested more than 64 deep"));
}

#[test]
fn field_count_is_limited() {
    let columns = |fields: usize, memory| {
        let text: String = (0..fields).map(|field| format!("{{\"{field}\":1}}\n")).collect();
        open_in(&RuntimeEnv::with_memory(memory), &[text.as_bytes()], &create_skip_options())
            .map(|it| it.table.columns().len())
    };
    assert_eq!(columns(MAX_COLUMNS, 256 * MIB).unwrap(), MAX_COLUMNS);
    assert!(columns(MAX_COLUMNS + 1, 256 * MIB).unwrap_err().to_string().contains("more than 65536 different fields"));
    assert!(columns(MAX_COLUMNS, 8 * MIB).unwrap_err().to_string().contains("raise --memory"));
    let fields: Vec<_> = (0..=MAX_COLUMNS).map(|field| format!("\"{field}\":1")).collect();
    assert!(get_open_error(&format!("{{\"a\":{{{}}}}}", fields.join(","))).contains("more than 65536 fields"));
}

#[test]
fn row_size_is_limited_to_a_sixteenth_of_the_budget() {
    let line = |len: usize| format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}\n", "x".repeat(len - 8));
    assert_eq!(open(&line(MIB)).scan(&create_request(vec![true], 4096))[1].len(), "2: ''".len() + MIB - 8);
    let error = open_with(&line(MIB + 1), &ReadOptions::default()).err().unwrap();
    assert_eq!((error.kind(), error.line()), (ErrorKind::Budget, Some(2)));
}

#[test]
fn sparse_rows_keep_batches_bounded() {
    let wide: Vec<_> = (0..500).map(|field| format!("\"{field}\":1")).collect();
    let TestTable { table, _directory } = open(&format!("{{{}}}\n{}", wide.join(","), "{}\n".repeat(3000)));
    let request = create_request(vec![true; 500], 4096);
    let (mut reader, mut rows) = (table.scan(&request).unwrap().create_reader().unwrap(), 0);
    while let Some(batch) = reader.next_batch().unwrap() {
        assert!(
            batch.bytes.len() + 4 * batch.field_ends.len() <= table.get_memory_requirement(&request).per_thread_bytes
        );
        rows += batch.row_count();
    }
    assert_eq!(rows, 3001);
}

#[test]
fn files_share_columns_and_each_must_have_the_key() {
    let env = RuntimeEnv::with_memory(16 * MIB);
    let create_keyed_options = |name: &str| ReadOptions {
        keys: vec![KeyName { text: name.into(), referenced_columns: vec![name.into()] }],
        ..ReadOptions::default()
    };
    let file_contents: [&[u8]; 3] = [b"{\"id\":1,\"a\":2}\n", b"\n", b"{\"b\":3,\"id\":4}\n"];
    assert_eq!(open_in(&env, &file_contents, &create_keyed_options("ID")).unwrap().rows(), ["1: 1 2 -", "1: 4 - 3"]);
    let message = open_in(&env, &file_contents, &create_keyed_options("a")).err().unwrap().to_string();
    assert!(message.contains("2.jsonl: there is no key column \"a\""), "{message}");
    assert_eq!(env.memory_pool.available_bytes(), 16 * MIB);
}

#[test]
fn sample_skips_malformed_lines() {
    let TestTable { table, _directory } = open_with(&"{\"a\":1}\nbad\n".repeat(100), &create_skip_options()).unwrap();
    let mut rows = 0;
    assert_eq!(
        table.sample(&create_request(vec![true], 4096), &mut |batch| rows += batch.row_count()).unwrap(),
        Some(100)
    );
    assert_eq!((rows, table.get_skipped_rows().bad_count), (100, 0));
}
