//! Times both passes over a JSON Lines file: `cargo run --release -p spilljoin-json --example passes FILE`.

use std::path::PathBuf;
use std::time::Instant;

use spilljoin_common::{Error, KIB, MIB, Result};
use spilljoin_csv::TextSource;
use spilljoin_json::open_jsonl;
use spilljoin_storage::{InputFile, RuntimeEnv, enable_file_mapping};
use spilljoin_types::{ReadOptions, ScanRequest};

fn main() -> Result<()> {
    let path: PathBuf = std::env::args_os().nth(1).ok_or_else(|| Error::usage("name a file"))?.into();
    // Enables file mapping, as the CLI does. Truncating the file meanwhile would crash this example.
    enable_file_mapping();
    let (env, options, start) = (RuntimeEnv::with_memory(256 * MIB), ReadOptions::default(), Instant::now());
    let source = TextSource::new(InputFile::open(&path, &env)?, &options, &env)?;
    let table = open_jsonl(vec![source], &options, &env)?;
    println!("schema inference on all cores: {:.2?}", start.elapsed());
    let (columns, start) = (vec![true; table.columns().len()], Instant::now());
    let request = ScanRequest::new(columns, 128 * KIB);
    let (mut reader, mut rows) = (table.scan(&request)?.create_reader()?, 0);
    while let Some(batch) = reader.next_batch()? {
        rows += batch.row_count();
    }
    println!("scan of {rows} rows on one core: {:.2?}", start.elapsed());
    Ok(())
}
