//! Shuffles a table of any size in bounded memory. Every row must be one line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::Result;

/// Partitions rows at random into `buckets` files and shuffles each, which makes every permutation equally likely.
pub fn shuffle(
    input: impl BufRead,
    buckets: NonZeroUsize,
    directory: &Path,
    mut rng: Rng,
    mut output: impl Write,
) -> Result<()> {
    for (index, path) in partition_rows(input, buckets, directory, rng.fork())?.into_iter().enumerate() {
        let text = fs::read_to_string(&path)?;
        fs::remove_file(&path)?;
        let mut lines = text.split_inclusive('\n');
        if let (Some(header), 0) = (lines.next(), index) {
            output.write_all(header.as_bytes())?;
        }
        let mut rows: Vec<&str> = lines.collect();
        rng.shuffle(&mut rows);
        rows.iter().try_for_each(|row| output.write_all(row.as_bytes()))?;
    }
    Ok(fs::remove_dir(directory)?)
}

/// Sends each row to one of `count` files in the new `directory`, at random. Each file starts with the header.
pub fn partition_rows(
    mut input: impl BufRead,
    count: NonZeroUsize,
    directory: &Path,
    mut rng: Rng,
) -> Result<Vec<PathBuf>> {
    fs::create_dir(directory)?;
    let paths: Vec<_> = (0..count.get()).map(|index| directory.join(format!("part-{index:05}.csv"))).collect();
    let open = |path| File::create(path).map(|file| BufWriter::with_capacity(1 << 16, file));
    let mut files = paths.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line)?;
    files.iter_mut().try_for_each(|file| file.write_all(&line))?;
    line.clear();
    while input.read_until(b'\n', &mut line)? > 0 {
        files[rng.usize(..count.get())].write_all(&line)?;
        line.clear();
    }
    files.iter_mut().try_for_each(Write::flush)?;
    Ok(paths)
}
