//! Times opening, sampling and scanning: `scan KERNEL|best map|read BATCH_BYTES READERS FILE...`

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use spilljoin_common::{GIB, Result};
use spilljoin_csv::{Kernel, TextSource, open_delimited_with};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{ReadOptions, ScanRequest};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kernel, access, batch_bytes, readers, paths @ ..] = &arguments[..] else {
        return Err("usage: scan KERNEL|best map|read GRID_BYTES READERS FILE...".into());
    };
    if access == "map" {
        spilljoin_storage::enable_file_mapping();
    }
    let kernel = Kernel::available().into_iter().find(|known| known.name() == kernel).unwrap_or_else(Kernel::best);
    let (env, options) = (RuntimeEnv::with_memory(GIB), ReadOptions::default());
    let (batch_bytes, readers) = (batch_bytes.parse()?, readers.parse()?);
    let request = ScanRequest { reader_count: readers, ..ScanRequest::new(Vec::new(), batch_bytes) };

    let start = Instant::now();
    let source = |path| TextSource::new(InputFile::open(Path::new(path), &env)?, &options, &env);
    let table = open_delimited_with(kernel, paths.iter().map(source).collect::<Result<_>>()?, &options, &env)?;
    let opened = start.elapsed();
    let estimate = table.sample(&request, &mut |_| {})?;
    let sampled = start.elapsed();
    let scan = table.scan(&request)?;
    let count = || -> Result<usize> {
        let (mut reader, mut rows) = (scan.create_reader()?, 0);
        while let Some(batch) = reader.next_batch()? {
            rows += batch.row_count();
        }
        Ok(rows)
    };
    let rows: Result<usize> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..readers).map(|_| scope.spawn(count)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).sum()
    });
    let bytes: u64 = table.files().iter().filter_map(|file| file.file.size()).sum();
    let speed = bytes as f64 / (start.elapsed() - sampled).as_secs_f64() / 1e9;
    let (name, rows, requirement) = (kernel.name(), rows?, table.get_memory_requirement(&request));
    println!(
        "{name}: {speed:.2} stored GB/s, {rows} rows ({estimate:?}), open {opened:.0?}, sample {:.0?}, {requirement:?}",
        sampled - opened
    );
    Ok(())
}
