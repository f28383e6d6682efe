//! Tests of writing tables in every format and codec.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::io::Read;

use spilljoin_common::{ErrorKind, FaultInjector, MIB, Operation, Result};
use spilljoin_datasource::{Format, WriteOptions, create_sink};
use spilljoin_storage::{OutputFile, RuntimeEnv};
use spilljoin_types::{Column, DataType, NO_WAIT, TableSink, Value};
use tempfile::TempDir;

const DEFAULTS: WriteOptions = WriteOptions::new(8 * MIB);

fn create_columns() -> [Column; 2] {
    [Column::new("id", DataType::Int), Column::new("a,b", DataType::Text)]
}

fn encode_batch(sink: &dyn TableSink, rows: &[(i64, &str)]) -> Vec<u8> {
    let (encoding, mut bytes) = (sink.encoding(), Vec::new());
    for (id, text) in rows {
        let start = bytes.len();
        encoding.push_value(&Value::Int(*id), &mut bytes);
        encoding.push_separator(&mut bytes);
        encoding.push_value(&Value::text(text.as_bytes()), &mut bytes);
        encoding.end_row(start, &mut bytes);
    }
    bytes
}

/// Writes each of `batches` on its own thread to the file `name` in `directory`.
fn write_table(directory: &TempDir, name: &str, options: &WriteOptions, batches: &[&[(i64, &str)]]) -> Result<()> {
    let (env, path) = (RuntimeEnv::with_memory(16 * MIB), directory.path().join(name));
    let file = OutputFile::create(&path, &env)?;
    let sink = create_sink(&path, &create_columns(), options, &env)?;
    sink.open(file.clone());
    std::thread::scope(|scope| {
        for rows in batches {
            scope.spawn(|| {
                let (mut writer, bytes) = (sink.create_writer(false).unwrap(), encode_batch(&*sink, rows));
                for bytes in [&[], &bytes[..], &[]] {
                    writer.push_rows(bytes, NO_WAIT).unwrap();
                }
                writer.close().unwrap();
            });
        }
    });
    sink.finish()?;
    OutputFile::commit(&[file])
}

/// Writes `batches`, and returns the file's text, decompressed according to `name`.
fn write_and_read(name: &str, options: &WriteOptions, batches: &[&[(i64, &str)]]) -> Result<String> {
    let (directory, mut text) = (TempDir::new().unwrap(), String::new());
    write_table(&directory, name, options, batches)?;
    let mut file = std::fs::File::open(directory.path().join(name)).unwrap();
    match name.to_lowercase().rsplit('.').next() {
        Some("gz") => flate2::read::MultiGzDecoder::new(file).read_to_string(&mut text),
        Some("zst") => zstd::Decoder::new(file).unwrap().read_to_string(&mut text),
        _ => file.read_to_string(&mut text),
    }
    .unwrap();
    Ok(text)
}

#[test]
fn extension_selects_format_and_codec_with_or_without_rows() {
    for (name, header, row) in [
        ("t", "id,\"a,b\"\n", "7,007\n"),
        ("t.TSV", "id\ta,b\n", "7\t007\n"),
        ("t.psv", "id|a,b\n", "7|007\n"),
        ("t.jsonl", "", "{\"id\":7,\"a,b\":\"007\"}\n"),
    ] {
        for name in ["", ".GZ", ".zst"].map(|codec| format!("{name}{codec}")) {
            assert_eq!(write_and_read(&name, &DEFAULTS, &[&[(7, "007")]]).unwrap(), format!("{header}{row}"), "{name}");
            assert_eq!(write_and_read(&name, &DEFAULTS, &[]).unwrap(), header, "{name}");
        }
    }
}

#[test]
fn flags_override_the_extension() {
    let options = WriteOptions { format: Some(Format::Csv), delimiter: Some(b';'), ..DEFAULTS };
    assert_eq!(write_and_read("t.jsonl.gz", &options, &[&[(1, "x;y")]]).unwrap(), "id;a,b\n1;\"x;y\"\n");
}

#[test]
fn oversized_rows_from_several_threads_are_not_interleaved() {
    let mut state = 1_u32;
    let mut letter = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        char::from(b'a' + (state >> 24) as u8 % 26)
    };
    let texts: Vec<String> = (0..3).map(|_| (0..MIB).map(|_| letter()).collect()).collect();
    let rows: Vec<_> = (0..3).map(|id| [(id, &*texts[id as usize])]).collect();
    for name in ["t.csv.gz", "t.csv.zst", "t.jsonl", "t.jsonl.gz", "t.jsonl.zst"] {
        let text = write_and_read(name, &DEFAULTS, &[&rows[0], &rows[1], &rows[2]]).unwrap();
        let mut lines: Vec<_> = text.lines().filter(|line| !line.starts_with("id")).collect();
        lines.sort_unstable();
        let line = |[(id, text)]: &[(i64, &str); 1]| {
            if name.contains("csv") { format!("{id},{text}") } else { format!("{{\"id\":{id},\"a,b\":\"{text}\"}}") }
        };
        assert!(lines == rows.iter().map(line).collect::<Vec<_>>(), "{name}");
    }
}

#[test]
fn nothing_is_written_before_the_first_rows() {
    let (directory, mut env) = (TempDir::new().unwrap(), RuntimeEnv::with_memory(16 * MIB));
    env.faults = FaultInjector::fail_when(|operation| operation == Operation::Write);
    let path = directory.path().join("t.csv.gz");
    let sink = create_sink(&path, &create_columns(), &DEFAULTS, &env).unwrap();
    sink.open(OutputFile::create(&path, &env).unwrap());
    let mut writer = sink.create_writer(true).unwrap();
    writer.push_rows(b"", NO_WAIT).unwrap();
    assert_eq!(writer.push_rows(b"1,x\n", NO_WAIT).unwrap_err().kind(), ErrorKind::Io);
}

#[test]
fn unsupported_output_options_are_rejected() {
    for (name, delimiter, cause) in [
        ("t.xlsx", None, "does not write .xlsx"),
        ("t.csv.xz", None, "does not write .xz"),
        ("t.parquet.gz", None, "compressed inside the file"),
        ("t.jsonl", Some(b';'), "has no separator"),
        ("t.csv", Some(b'"'), "other than a double quote"),
    ] {
        let error = write_and_read(name, &WriteOptions { delimiter, ..DEFAULTS }, &[]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(error.to_string().contains(name) && error.to_string().contains(cause), "{error}");
    }
}
