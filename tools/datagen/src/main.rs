//! Writes seeded benchmark tables as CSV, and fingerprints the CSV that a join produced.

mod fingerprint;
mod ranges;
mod recode;
mod shuffle;
mod synthetic;
mod table;
mod tpch;

use std::io::{BufWriter, Write, stdin, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use fastrand::Rng;
use pico_args::Arguments;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BUFFER_BYTES: usize = 1 << 18;

const USAGE: &str = "usage: datagen COMMAND   (CSV on standard input and output)
  lineitem|orders|customer|supplier --scale S   a TPC-H table, as generated
  users|clicks|trades|quotes --scale S [--seed N]
  positions|genes|reads|peaks|addresses|blocks --scale S [--seed N]
  shape --prefix P --rows N --keys N --columns N --style number|composite|unicode [--first-key N] [--seed N]
  shuffle --buckets N --directory D [--seed N]  shuffle one-line rows, holding one bucket in memory
  shard --shards N --directory D                split one-line rows into files, each with the header
  recode crlf|quoted|multiline                  the same table in another dialect
  hash [--sequence COLUMN]                      row count and order-free hash; COLUMN's order counts too";

fn main() -> ExitCode {
    match run(Arguments::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("datagen: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut arguments: Arguments) -> Result<()> {
    let command = arguments.subcommand()?.ok_or(USAGE)?;
    let seed: u64 = arguments.opt_value_from_str("--seed")?.unwrap_or(1);
    // Each command draws from its own stream, so that no two tables are correlated.
    let rng = Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(command.as_bytes(), seed));
    let input = std::io::BufReader::with_capacity(BUFFER_BYTES, stdin());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, stdout().lock());
    let out = &mut output;
    match command.as_str() {
        "lineitem" => tpch::write_lineitem(parse_scale(&mut arguments)?, out)?,
        "orders" => tpch::write_orders(parse_scale(&mut arguments)?, out)?,
        "customer" => tpch::write_customer(parse_scale(&mut arguments)?, out)?,
        "supplier" => tpch::write_supplier(parse_scale(&mut arguments)?, out)?,
        "users" => synthetic::write_users(parse_scale(&mut arguments)?, rng, out)?,
        "clicks" => synthetic::write_clicks(parse_scale(&mut arguments)?, rng, out)?,
        "trades" => synthetic::write_trades(parse_scale(&mut arguments)?, rng, out)?,
        "quotes" => synthetic::write_quotes(parse_scale(&mut arguments)?, rng, out)?,
        "positions" => ranges::write_positions(parse_scale(&mut arguments)?, rng, out)?,
        "genes" => ranges::write_genes(parse_scale(&mut arguments)?, rng, out)?,
        "reads" => ranges::write_reads(parse_scale(&mut arguments)?, rng, out)?,
        "peaks" => ranges::write_peaks(parse_scale(&mut arguments)?, rng, out)?,
        "addresses" => ranges::write_addresses(parse_scale(&mut arguments)?, rng, out)?,
        "blocks" => ranges::write_blocks(parse_scale(&mut arguments)?, rng, out)?,
        "shape" => synthetic::Shape::from_arguments(&mut arguments)?.write(rng, out)?,
        "shuffle" => {
            let directory: PathBuf = arguments.value_from_str("--directory")?;
            shuffle::shuffle(input, arguments.value_from_str("--buckets")?, &directory, rng, out)?;
        }
        "shard" => {
            let directory: PathBuf = arguments.value_from_str("--directory")?;
            shuffle::partition_rows(input, arguments.value_from_str("--shards")?, &directory, rng)?;
        }
        "recode" => recode::recode(input, &arguments.subcommand()?.ok_or(USAGE)?, out)?,
        "hash" => {
            let sequence: Option<String> = arguments.opt_value_from_str("--sequence")?;
            let (rows, hash) = fingerprint::compute_fingerprint(input, sequence.as_deref())?;
            writeln!(out, "{rows} {hash:016x}")?;
        }
        _ => return Err(USAGE.into()),
    }
    if let Some(extra) = arguments.finish().first() {
        return Err(format!("unexpected argument {}\n{USAGE}", extra.display()).into());
    }
    Ok(output.flush()?)
}

fn parse_scale(arguments: &mut Arguments) -> Result<f64> {
    let scale: f64 = arguments.value_from_str("--scale")?;
    if scale >= 0.001 { Ok(scale) } else { Err("--scale must be at least 0.001".into()) }
}
