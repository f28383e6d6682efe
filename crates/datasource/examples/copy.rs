//! Copies a table from one format to another, to time and check the formats without a join.
//!
//! `copy INPUT [OUTPUT]` reads every column on two threads, within 256 MiB. With no output it only reads.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use spilljoin_common::{KIB, MIB, Result, Sequencer, Size, run_parallel};
use spilljoin_datasource::{WriteOptions, create_sink, open_table};
use spilljoin_storage::{OutputFile, RuntimeEnv};
use spilljoin_types::{Encoding, ReadOptions, RowBatch, ScanRequest};

const THREAD_COUNT: usize = 2;
const BATCH_BYTES: usize = 128 * KIB;

fn main() -> ExitCode {
    let mut paths = std::env::args_os().skip(1).map(PathBuf::from);
    match copy(&paths.next().unwrap_or("-".into()), paths.next().as_deref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn copy(input: &Path, output: Option<&Path>) -> Result<()> {
    let (start, env) = (Instant::now(), RuntimeEnv::with_memory(256 * MIB));
    let table = open_table(&ReadOptions { input: input.into(), ..ReadOptions::default() }, &env)?;
    let file = output.map(|path| OutputFile::create(path, &env)).transpose()?;
    let options = WriteOptions::new(32 * MIB);
    let open = |(file, path)| create_sink(path, table.columns(), &options, &env).inspect(|sink| sink.open(file));
    let sink = file.clone().zip(output).map(open).transpose()?;
    let (columns, native) = (vec![true; table.columns().len()], sink.iter().any(|sink| sink.accepts_native_values()));
    let request = ScanRequest {
        reader_count: THREAD_COUNT,
        keeps_native_values: native,
        ..ScanRequest::new(columns, BATCH_BYTES)
    };
    let required_bytes = table.get_memory_requirement(&request).get_total_bytes(THREAD_COUNT)
        + sink.as_ref().map_or(0, |sink| sink.get_memory_requirement(BATCH_BYTES).get_total_bytes(THREAD_COUNT));
    let (_reservation, scan, sequencer) =
        (env.memory_pool.reserve(required_bytes, "copying")?, table.scan(&request)?, Sequencer::default());
    run_parallel(0..THREAD_COUNT, &env.cancellation, |_| {
        let (mut reader, mut rows) = (scan.create_reader()?, Vec::new());
        let mut writer = sink.as_ref().map(|sink| sink.create_writer(false)).transpose()?;
        while let Some(batch) = reader.next_batch()? {
            if let (Some(sink), Some(writer)) = (&sink, &mut writer) {
                let rows = encode_batch(&batch, sink.encoding(), &mut rows);
                // Text is written in input order. Parquet row groups are written as they fill.
                let wait = || sequencer.wait_for_predecessors(batch.morsel_index, &env.cancellation);
                writer.push_rows(rows, if sink.accepts_native_values() { spilljoin_types::NO_WAIT } else { &wait })?;
            }
            if batch.is_last_in_morsel {
                sequencer.mark_finished(batch.morsel_index);
            }
        }
        writer.iter_mut().try_for_each(|writer| writer.close())
    })?;
    sink.iter().try_for_each(|sink| sink.finish())?;
    OutputFile::commit(file.as_slice())?;
    eprintln!("{:.2?}, with {} reserved", start.elapsed(), Size::of(env.memory_pool.peak_bytes()));
    Ok(())
}

fn encode_batch<'a>(batch: &RowBatch<'a>, encoding: Encoding, rows: &'a mut Vec<u8>) -> &'a [u8] {
    let has_all_fields = batch.field_indexes.iter().zip(0..).all(|(field, index)| *field == Some(index));
    if encoding == Encoding::Binary && batch.encoding == encoding && has_all_fields && batch.row_count() > 0 {
        return &batch.bytes
            [batch.row_offsets[0] as usize..batch.get_span(batch.row_count() - 1, 0, batch.field_count - 1).end];
    }
    rows.clear();
    for row in 0..batch.row_count() {
        let start = rows.len();
        for column in 0..batch.field_indexes.len() {
            if column > 0 {
                encoding.push_separator(rows);
            }
            encoding.push_value(&batch.get_value(row, column), rows);
        }
        encoding.end_row(start, rows);
    }
    rows
}
