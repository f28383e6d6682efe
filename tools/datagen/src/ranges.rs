//! Points and intervals for range joins. The coordinate space grows with the scale, so matches per row are constant.

use std::io::Write;

use fastrand::Rng;

use crate::Result;
use crate::synthetic::scale_row_count;
use crate::table::Table;

// Rows at scale 1.
const POSITIONS: f64 = 5e6;
const GENES: f64 = 3e4;
const READS: f64 = 5e6;
const PEAKS: f64 = 2.5e6;
const ADDRESSES: f64 = 5e6;
const BLOCKS: f64 = 1.5e6;

const CHROMOSOMES: [&str; 24] = [
    "1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12", "13", "14", "15", "16", "17", "18", "19", "20",
    "21", "22", "X", "Y",
];
/// The length of each chromosome at scale 1.
const CHROMOSOME_LENGTH: f64 = 6e7;

const GENE_LENGTH: LogUniform = LogUniform { min: 1e3, max: 3e5 };
const READ_LENGTH: LogUniform = LogUniform { min: 100.0, max: 500.0 };
const PEAK_LENGTH: LogUniform = LogUniform { min: 30.0, max: 2e3 };
const BLOCK_LENGTH: LogUniform = LogUniform { min: 16.0, max: 2048.0 };
/// The expected fraction of the address space that is in a block.
const BLOCK_COVERAGE: f64 = 0.9;

pub fn write_positions(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let mut table = Table::new("chrom,pos,variant_id", output)?;
    for variant in 0..scale_row_count(POSITIONS, scale) {
        let (chromosome, position) = sample_locus(scale, &mut rng);
        table.push(format_args!("chr{chromosome}|{position}|rs{variant}"))?;
    }
    table.finish()
}

/// Writes closed intervals, `lo..=hi`.
pub fn write_genes(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let mut table = Table::new("chrom,lo,hi,gene_id", output)?;
    for gene in 0..scale_row_count(GENES, scale) {
        let (chromosome, low) = sample_locus(scale, &mut rng);
        let high = low + GENE_LENGTH.sample(&mut rng) - 1;
        table.push(format_args!("chr{chromosome}|{low}|{high}|ENSG{gene:011}"))?;
    }
    table.finish()
}

pub fn write_reads(scale: f64, rng: Rng, output: impl Write) -> Result<()> {
    let table = Table::new("chrom,start,stop,read_name", output)?;
    write_half_open_intervals(table, "SRR062634.", READS, &READ_LENGTH, scale, rng)
}

pub fn write_peaks(scale: f64, rng: Rng, output: impl Write) -> Result<()> {
    let table = Table::new("chrom,start,stop,peak_name", output)?;
    write_half_open_intervals(table, "peak_", PEAKS, &PEAK_LENGTH, scale, rng)
}

/// Writes integers that are uniform over the expected span of the blocks.
pub fn write_addresses(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let span = (BLOCKS * scale * BLOCK_LENGTH.compute_mean() / BLOCK_COVERAGE) as u64;
    let mut table = Table::new("request_id,address", output)?;
    for request in 0..scale_row_count(ADDRESSES, scale) {
        table.push(format_args!("{request}|{}", rng.u64(0..span)))?;
    }
    table.finish()
}

/// Writes disjoint closed intervals, `lo..=hi`, in ascending order.
pub fn write_blocks(scale: f64, mut rng: Rng, output: impl Write) -> Result<()> {
    let mut table = Table::new("lo,hi,network_name", output)?;
    let mut low = 0;
    for _ in 0..scale_row_count(BLOCKS, scale) {
        while rng.f64() >= BLOCK_COVERAGE {
            low += BLOCK_LENGTH.sample(&mut rng);
        }
        let high = low + BLOCK_LENGTH.sample(&mut rng) - 1;
        table.push(format_args!("{low}|{high}|AS{}", rng.u32(1..400_000)))?;
        low = high + 1;
    }
    table.finish()
}

fn write_half_open_intervals(
    mut table: Table<impl Write>,
    name_prefix: &str,
    rows_at_scale_one: f64,
    length: &LogUniform,
    scale: f64,
    mut rng: Rng,
) -> Result<()> {
    for row in 0..scale_row_count(rows_at_scale_one, scale) {
        let (chromosome, start) = sample_locus(scale, &mut rng);
        let stop = start + length.sample(&mut rng);
        table.push(format_args!("chr{chromosome}|{start}|{stop}|{name_prefix}{row}"))?;
    }
    table.finish()
}

/// Returns a uniformly distributed chromosome and position.
fn sample_locus(scale: f64, rng: &mut Rng) -> (&'static str, u64) {
    (CHROMOSOMES[rng.usize(..CHROMOSOMES.len())], rng.u64(0..(CHROMOSOME_LENGTH * scale) as u64))
}

struct LogUniform {
    min: f64,
    max: f64,
}

impl LogUniform {
    fn sample(&self, rng: &mut Rng) -> u64 {
        (self.min * (self.max / self.min).powf(rng.f64())).round() as u64
    }

    fn compute_mean(&self) -> f64 {
        (self.max - self.min) / (self.max / self.min).ln()
    }
}
