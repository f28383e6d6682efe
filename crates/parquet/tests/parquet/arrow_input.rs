//! Arrow streams as tables.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator, StringArray};
use arrow_schema::ArrowError;
use spilljoin_common::{ErrorKind, KIB, MIB, Result};
use spilljoin_parquet::ArrowInput;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{OversizedRowGate, ReadOptions, ScanRequest, TableProvider, TableSource, Value};

const BATCH_BYTES: usize = 16 * KIB;

/// Returns a batch with a row for each of `text_lengths`, numbered from `first_id`.
fn create_batch(first_id: i64, text_lengths: &[usize]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(first_id..first_id + text_lengths.len() as i64));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(text_lengths.iter().map(|len| "x".repeat(*len))));
    RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap()
}

fn create_input(
    batches: impl IntoIterator<Item = Result<RecordBatch, ArrowError>, IntoIter: Send + 'static>,
) -> ArrowInput {
    ArrowInput::new(RecordBatchIterator::new(batches.into_iter(), create_batch(0, &[]).schema()))
}

fn open_table(input: &ArrowInput, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
    input.open_table(&ReadOptions { input: input.clone().into(), ..ReadOptions::default() }, env)
}

fn create_request() -> ScanRequest {
    ScanRequest::new(vec![true; 2], BATCH_BYTES)
}

/// Samples and scans `input`, checks its row numbers and the memory of each batch, and returns the lengths of its texts.
fn read_text_lengths(input: &ArrowInput, env: &RuntimeEnv) -> Result<Vec<usize>> {
    let table = open_table(input, env)?;
    table.sample(&create_request(), &mut |_| {})?;
    let (mut reader, mut lengths) = (table.scan(&create_request())?.create_reader()?, Vec::new());
    let available_bytes = env.memory_pool.available_bytes();
    while let Some(batch) = reader.next_batch()? {
        let reserved_bytes = available_bytes - env.memory_pool.available_bytes();
        assert!(batch.bytes.len() <= reserved_bytes.max(OversizedRowGate::get_threshold_bytes(BATCH_BYTES)));
        for row in 0..batch.row_count() {
            assert_eq!(batch.get_value(row, 0), Value::Int(lengths.len() as i64));
            assert_eq!(batch.get_row_id(row).line(), lengths.len() as u64 + 1);
            let Value::Text(text) = batch.get_value(row, 1) else { panic!("expected text") };
            lengths.push(text.len());
        }
    }
    assert_eq!(env.memory_pool.available_bytes(), available_bytes);
    Ok(lengths)
}

#[test]
fn scan_after_sample_returns_every_row_in_bounded_batches() {
    let lengths = [vec![3; 5000], vec![500 * KIB], vec![2000; 300], vec![0; 2000]].concat();
    let batches = [create_batch(0, &lengths[..10]), create_batch(10, &[]), create_batch(10, &lengths[10..])];
    let env = RuntimeEnv::with_memory(16 * MIB);
    assert_eq!(read_text_lengths(&create_input(batches.map(Ok)), &env).unwrap(), lengths);
}

#[test]
fn sample_counts_the_rows_of_a_short_stream_and_stops_in_an_endless_one() {
    let env = RuntimeEnv::with_memory(16 * MIB);
    let count_rows = |input| open_table(&input, &env).unwrap().sample(&create_request(), &mut |_| {}).unwrap();
    let create_endless_input = || create_input(std::iter::repeat_with(|| Ok(create_batch(0, &[9; 100]))));
    assert_eq!(count_rows(create_input([Ok(create_batch(0, &vec![100; 50_000]))])), Some(50_000));
    assert_eq!(count_rows(create_endless_input()), None);
    assert_eq!(count_rows(create_endless_input().with_row_count(1 << 40)), Some(1 << 40));
}

#[test]
fn readers_share_one_record_batch() {
    let table = open_table(&create_input([Ok(create_batch(0, &[1; 5000]))]), &RuntimeEnv::with_memory(16 * MIB));
    let scan = table.unwrap().scan(&create_request()).unwrap();
    let (mut first_reader, mut second_reader) = (scan.create_reader().unwrap(), scan.create_reader().unwrap());
    let (first, second) = (first_reader.next_batch().unwrap().unwrap(), second_reader.next_batch().unwrap().unwrap());
    assert_eq!((first.morsel_index, second.morsel_index), (0, 1));
    assert_eq!(second.get_value(0, 0), Value::Int(first.row_count() as i64));
}

#[test]
fn row_over_the_size_limit_is_reported_with_its_number() {
    let env = RuntimeEnv::with_memory(16 * MIB);
    let error = read_text_lengths(&create_input([Ok(create_batch(0, &[1, 1, 1, 2 * MIB, 1]))]), &env).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Budget);
    assert!(error.to_string().starts_with("<Arrow stream>, row 4: "), "{error}");
}

#[test]
fn reader_failures_are_errors_and_not_the_end_of_the_table() {
    let env = RuntimeEnv::with_memory(16 * MIB);
    let assert_fails = |input: ArrowInput, expected: &str| {
        let message = read_text_lengths(&input, &env).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    };
    let failure = Err(ArrowError::ComputeError("connection lost".into()));
    assert_fails(create_input([Ok(create_batch(0, &[1; 5000])), failure]).with_row_count(9000), "connection lost");
    assert_fails(create_input(std::iter::from_fn(|| panic!("reader bug"))), "panicked");
    assert_fails(create_input([create_batch(0, &[1]).project(&[1, 0])]), "other column types");

    let input = create_input([Ok(create_batch(0, &[1]))]);
    assert_eq!(read_text_lengths(&input, &env).unwrap(), [1]);
    assert_fails(input, "read already");
}

#[test]
fn cancellation_ends_the_wait_for_a_blocked_reader() {
    let env = RuntimeEnv::with_memory(16 * MIB);
    let (cancellation, (_sender, receiver)) = (env.cancellation.clone(), std::sync::mpsc::channel());
    let input = create_input(std::iter::from_fn(move || {
        cancellation.cancel();
        receiver.recv().ok()
    }));
    assert_eq!(read_text_lengths(&input, &env).unwrap_err().kind(), ErrorKind::Stopped);
}
