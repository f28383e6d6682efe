//! The hybrid hash join: when the build side does not fit, one hash partition of it stays in memory, and the probe rows
//! of that partition are joined without spilling. The partition includes the probe side's most frequent keys.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use spilljoin_common::{MIB, Result};
use spilljoin_planner::{Order, estimate_bloom_filter_bytes};
use spilljoin_sort::{ExternalSorter, JoinHashTable, LocalSorter, NULL_PREFIX, RunSet, SortResult};

use super::context::JoinContext;
use super::output::JoinOutputBuilder;
use super::probe::Prober;
use crate::pipeline::{LocalSinks, PhysicalSink, RowRefSink};
use crate::record::RowRef;
use crate::sort::{LocalSortSink, SortSink};

/// The planned fill of the in-memory table, which allows for an underestimate.
const TARGET_FILL: f64 = 0.9;
/// The minimum fraction of the probe side that the in-memory partition must keep from spilling.
const MIN_PROBE_FRACTION: f64 = 0.08;
/// A pipe is assumed to be this many times the size of the build side.
const PIPE_SIZE_FACTOR: u64 = 8;
/// Buckets use the hash bits that neither the hash table nor the run partitions use.
const BUCKET_COUNT: usize = 1 << 17;
const BUCKET_SHIFT: u32 = 15;

/// The part of a build side that stayed in memory.
pub(super) struct InMemoryPartition {
    pub buckets: HashBucketSet,
    pub table: JoinHashTable,
    pub memory_bytes: usize,
}

/// Reads a build side that is not expected to fit, into sorted runs and, if that is useful, an in-memory partition.
pub(super) fn partition_build_side<'a>(join: &JoinContext<'a>) -> Result<(RunSet<'a>, Option<InMemoryPartition>)> {
    let side = join.build_side();
    let (buckets, memory_bytes) = choose_buckets(join).unzip();
    let memory_bytes = memory_bytes.unwrap_or(0);
    // If the input is a join, it runs and may use the workspace while this one reads it.
    let is_scan = join.plan.inputs[side].as_scan().is_some();
    let total_bytes = if is_scan { join.exclusive_memory_bytes() } else { join.memory_bytes() };
    let spill_sorter = join.create_sorter(side, total_bytes - memory_bytes);
    spill_sorter.start_spilling();
    let spill_sink = join.create_build_sink(&spill_sorter);
    let Some(buckets) = buckets else {
        join.read_build_side(&spill_sink)?;
        return Ok((spill_sorter.finish_as_runs()?, None));
    };
    let table_sorter = join.create_sorter(side, memory_bytes).with_huge_pages();
    join.read_build_side(&PartitioningSink { buckets: &buckets, table_sorter: &table_sorter, spill_sink })?;
    let mut runs = spill_sorter.finish_as_runs()?;
    match table_sorter.finish()? {
        SortResult::InMemory(table) => Ok((runs, Some(InMemoryPartition { buckets, table, memory_bytes }))),
        SortResult::Spilled(mut overflow) => {
            runs.runs.append(&mut overflow.runs);
            Ok((runs, None))
        }
    }
}

/// Returns the buckets of the in-memory partition, and the memory for its table.
fn choose_buckets(join: &JoinContext<'_>) -> Option<(HashBucketSet, usize)> {
    if !join.plan.strategy.is_adaptive {
        return None;
    }
    let build = join.get_estimate(join.build_side());
    let reserved_bytes = estimate_bloom_filter_bytes(build.get_row_count()?).saturating_add(estimate_sort_bytes(join));
    let memory_bytes = (join.memory_bytes() as u64).checked_sub(reserved_bytes)?;
    let memory_bytes = join.execution.tuning.limit_table_bytes(memory_bytes as usize);
    let unused_bytes = join.create_sorter(join.build_side(), memory_bytes).get_max_unused_bytes().min(memory_bytes / 2);
    let build_fraction = (TARGET_FILL * (memory_bytes - unused_bytes) as f64 / build.get_table_bytes() as f64).min(1.0);
    let (buckets, probe_fraction) =
        HashBucketSet::from_sample(&join.get_estimate(join.probe_side()).hashes, build_fraction);
    (probe_fraction >= MIN_PROBE_FRACTION).then_some((buckets, memory_bytes))
}

/// Returns the sort memory that yields runs so long that all threads can merge them in one pass.
fn estimate_sort_bytes(join: &JoinContext<'_>) -> u64 {
    let thread_count = join.execution.thread_count() as u64;
    let frame_bytes = join.execution.spill_manager.get_frame_bytes() as u64;
    let max_run_count = (join.exclusive_memory_bytes() as u64 / 2 / thread_count / frame_bytes).max(1);
    let pipe_bytes = join.get_estimate(join.build_side()).get_table_bytes().saturating_mul(PIPE_SIZE_FACTOR);
    let sizes =
        join.plan.input_estimates().map(|input| input.input_row_count.map_or(pipe_bytes, |_| input.get_table_bytes()));
    let run_bytes = (sizes[0].saturating_add(sizes[1]) / max_run_count).max(MIB as u64);
    run_bytes.saturating_mul(thread_count).max(join.memory_bytes() as u64 / 6)
}

/// A subset of the hash space, as a bitmap of buckets.
pub(super) struct HashBucketSet(Box<[u64; BUCKET_COUNT / 64]>);

impl HashBucketSet {
    /// Selects `fraction` of the buckets, starting with those that are most frequent in `sample`. Also returns the
    /// expected fraction of the sampled table's rows in them.
    fn from_sample(sample: &[u64], fraction: f64) -> (Self, f64) {
        let mut buckets: Vec<_> = sample.iter().copied().map(get_bucket).collect();
        buckets.sort_unstable();
        let mut groups: Vec<_> = buckets.chunk_by(PartialEq::eq).collect();
        groups.sort_by_key(|group| Reverse(group.len()));
        let mut remaining_count = (fraction * BUCKET_COUNT as f64) as usize;
        // One occurrence of a bucket is no evidence of skew, so only repetitions count.
        let repeat_count: usize = groups.iter().take(remaining_count).map(|group| group.len() - 1).sum();
        let skewed_fraction = repeat_count as f64 / sample.len().max(1) as f64;

        let mut set = Self(Box::new([0; _]));
        for bucket in groups.iter().map(|group| group[0]).chain(0..BUCKET_COUNT) {
            let (word, bit) = (&mut set.0[bucket / 64], 1 << (bucket % 64));
            if remaining_count > 0 && *word & bit == 0 {
                *word |= bit;
                remaining_count -= 1;
            }
        }
        (set, skewed_fraction + (1.0 - skewed_fraction) * fraction)
    }

    #[inline(always)]
    fn contains(&self, hash: u64) -> bool {
        self.0[get_bucket(hash) / 64] >> (get_bucket(hash) % 64) & 1 == 1
    }
}

#[inline(always)]
fn get_bucket(hash: u64) -> usize {
    (hash >> BUCKET_SHIFT) as usize % BUCKET_COUNT
}

/// Routes the build rows in `buckets` to `table_sorter`, and the others to `spill_sink`.
struct PartitioningSink<'s, 'a> {
    buckets: &'s HashBucketSet,
    table_sorter: &'s ExternalSorter<'a>,
    spill_sink: SortSink<'s, 'a>,
}

impl PhysicalSink for PartitioningSink<'_, '_> {
    fn create_local_sinks(&self, _: Option<Order>) -> Result<LocalSinks<'_>> {
        let states = self.table_sorter.create_local_sorters()?.into_iter().zip(self.spill_sink.create_local_states()?);
        let create_sink =
            |(table_sorter, spill_sink)| LocalPartitioningSink { buckets: self.buckets, table_sorter, spill_sink };
        Ok(states.map(|state| Box::new(create_sink(state)) as _).collect())
    }
}

struct LocalPartitioningSink<'s, 'a> {
    buckets: &'s HashBucketSet,
    table_sorter: LocalSorter<'s, 'a>,
    spill_sink: LocalSortSink<'s, 'a>,
}

impl RowRefSink for LocalPartitioningSink<'_, '_> {
    #[inline(always)]
    fn push_rows<'r>(&mut self, hashes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()> {
        for (index, &hash) in hashes.iter().enumerate() {
            if hash == NULL_PREFIX {
                self.spill_sink.push_unmatched(get_row(index))?;
                continue;
            }
            let sorter =
                select_unpredictable(self.buckets.contains(hash), &mut self.table_sorter, &mut self.spill_sink.sorter);
            get_row(index).push_to_sorter(sorter, hash)?;
        }
        Ok(())
    }

    fn close(self) -> Result<()> {
        self.spill_sink.close()?;
        self.table_sorter.finish()
    }
}

/// Routes the probe rows in `buckets` to one prober, and the others to another.
pub(super) struct PartitioningProber<'a, T, S> {
    buckets: &'a HashBucketSet,
    table_prober: T,
    spill_prober: S,
    /// The indexes and hashes of the current batch's rows: first those that spill, then those in `buckets`.
    partitions: [(Vec<u32>, Vec<u64>); 2],
}

impl<'a, T, S> PartitioningProber<'a, T, S> {
    pub fn new(buckets: &'a HashBucketSet, table_prober: T, spill_prober: S) -> Self {
        Self { buckets, table_prober, spill_prober, partitions: Default::default() }
    }
}

impl<T: Prober, S: Prober> Prober for PartitioningProber<'_, T, S> {
    const IS_PIPELINED: bool = false;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        for (indexes, hashes) in &mut self.partitions {
            indexes.clear();
            hashes.clear();
        }
        for (hash, index) in hashes.iter().zip(0..) {
            let (indexes, hashes) = &mut self.partitions[usize::from(self.buckets.contains(*hash))];
            indexes.push(index);
            hashes.push(*hash);
        }
        let [(spill_indexes, spill_hashes), (table_indexes, table_hashes)] = &self.partitions;
        self.table_prober.probe_rows(
            table_hashes,
            #[inline(always)]
            |index| get_row(table_indexes[index] as usize),
            output,
        )?;
        self.spill_prober.probe_rows(
            spill_hashes,
            #[inline(always)]
            |index| get_row(spill_indexes[index] as usize),
            output,
        )
    }

    fn finish(self) -> Result<()> {
        self.table_prober.finish()?;
        self.spill_prober.finish()
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_sort::hash_key;

    use super::*;

    #[test]
    fn bucket_set_has_the_requested_size_and_the_frequent_keys() {
        let hash = |key: u32| hash_key(&key.to_le_bytes());
        let sample: Vec<_> = (0..4000).map(|row| hash(if row % 2 == 0 { row % 20 } else { row })).collect();
        let (buckets, probe_fraction) = HashBucketSet::from_sample(&sample, 0.01);
        assert!((0..20).step_by(2).all(|key| buckets.contains(hash(key))));
        assert!((0.49..0.53).contains(&probe_fraction), "{probe_fraction}");
        assert!((900..1100).contains(&(10_000..110_000).filter(|key| buckets.contains(hash(*key))).count()));
    }
}
