//! Chooses the build side and the initial strategy of a join. Execution adapts if the estimates prove wrong.

use spilljoin_common::{Error, MIB, Result, Size};
use spilljoin_filter::BloomFilterBuilder;
use spilljoin_types::DataFile;

use crate::estimate::Estimate;
use crate::join_side::JoinSide::{self, Left, Right};
use crate::options::{PlannerOptions, Strategy};
use crate::physical::{JoinStrategy, PhysicalJoin, PhysicalScan};

/// A hash table up to this size is built faster than the order of a sorted input is verified.
const SMALL_TABLE_BYTES: u64 = 16 * MIB as u64;
/// Compressed text up to this stored size is read a second time in a fraction of a second.
const SMALL_STREAM_BYTES: u64 = 64 * MIB as u64;
/// A key set stores each key once and no payload, so it is tried even if a hash table would be this many times too large.
const KEY_SET_REDUCTION: u64 = 16;
/// A multi-pass hash join decodes the probe side at most this often. More passes would cost more than spilling it.
pub const MAX_PASS_COUNT: usize = 5;
const MAX_UNINDEXED_ROWS_PER_KEY: f64 = 2.0;
const BLOOM_FALSE_POSITIVE_RATE: f64 = 0.01;

/// Returns the preferred size of a runtime Bloom filter of `key_count` keys.
pub fn estimate_bloom_filter_bytes(key_count: u64) -> u64 {
    BloomFilterBuilder::estimate_bytes(key_count, BLOOM_FALSE_POSITIVE_RATE)
}

/// Returns whether a key set of `input` may fit in `memory_bytes`.
pub(crate) fn may_key_set_fit(input: &Estimate, memory_bytes: usize) -> bool {
    input.get_table_bytes() / KEY_SET_REDUCTION <= memory_bytes as u64
}

/// Returns whether the predicate on `input` is expected to leave most rows of the other side unmatched.
pub(crate) fn is_selective(input: &Estimate) -> bool {
    input.selectivity < 0.5
}

/// Returns whether `join` needs an interval index. If the keys of one side are about unique, a hash join tests few pairs.
pub(crate) fn needs_interval_index(join: &PhysicalJoin<'_>, requested: Strategy) -> bool {
    let has_unique_keys =
        |input: &&Estimate| input.is_evenly_sampled && input.get_rows_per_key() < MAX_UNINDEXED_ROWS_PER_KEY;
    let has_few_pairs = join.logical.has_key() && join.input_estimates().iter().any(has_unique_keys);
    join.logical.asof.is_some() || (join.logical.range.is_some() && requested != Strategy::Merge && !has_few_pairs)
}

/// Returns the memory in which the build side of `join` is indexed without a spill.
pub(crate) fn estimate_build_bytes(join: &PhysicalJoin<'_>) -> u64 {
    let copy_count = if join.strategy.uses_interval_index { 2 } else { 1 };
    join.input_estimates()[join.strategy.build_side].get_table_bytes().saturating_mul(copy_count)
}

/// Returns the smaller input, or the right one if the join needs that or if it keeps left order and fits.
pub(crate) fn choose_build_side(join: &PhysicalJoin<'_>, memory_bytes: usize, requested: Strategy) -> JoinSide {
    let memory_bytes = memory_bytes as u64;
    // If an input is certain to fit, the upper bounds decide: a predicate may select far more than in the sample.
    let max_sizes = join.input_estimates().map(Estimate::get_max_table_bytes);
    let is_certain_to_fit = max_sizes.iter().any(|bytes| *bytes <= memory_bytes);
    let [left, right] =
        if is_certain_to_fit { max_sizes } else { join.input_estimates().map(Estimate::get_table_bytes) };
    let keeps_left_order = join.preserves_left_order && right <= memory_bytes;
    let prefers_key_set = join.logical.is_existence_join() && (left > memory_bytes || right / 4 < left);
    // A left row can stop at its first match only if it is the one that probes.
    let can_build_right = requested != Strategy::Replicated || right <= memory_bytes;
    let stops_early = join.strategy.uses_interval_index && !join.logical.emits_pairs() && can_build_right;
    if join.logical.picks_one_right_row() || stops_early || keeps_left_order || prefers_key_set || right <= left {
        Right
    } else {
        Left
    }
}

/// Returns the strategy for `join`, whose build side and memory are set.
pub(crate) fn choose_strategy(
    join: &PhysicalJoin<'_>,
    thread_count: usize,
    options: PlannerOptions<'_>,
) -> Result<JoinStrategy> {
    if options.strategy != Strategy::Auto {
        return force_strategy(join, options.strategy);
    }
    let build_side = join.strategy.build_side;
    let build = join.input_estimates()[build_side];
    let memory_bytes = options.tuning.limit_table_bytes(join.memory.join_bytes);
    let (required, available) = (Size(build.get_table_bytes()), Size::of(memory_bytes));
    let fits = required <= available;
    if join.strategy.uses_interval_index {
        return Ok(choose_interval_strategy(join, memory_bytes));
    }
    // Only a hash table indexes integers and prunes row groups.
    let prefers_table = fits && required.0 <= SMALL_TABLE_BYTES && join.inputs[Left].is_columnar();
    let uses_key_set = build_side == Right
        && !prefers_table
        && join.logical.is_existence_join()
        && (build.input_row_count.is_none() || may_key_set_fit(build, memory_bytes));

    let (algorithm, mut reason) = if uses_key_set {
        (Strategy::KeySet, format!("only the right table's keys matter, and they spill if they outgrow {available}"))
    } else if build.input_row_count.is_none() {
        (
            Strategy::Replicated,
            format!("the {build_side} table's size is unknown, and it spills if it outgrows {available}"),
        )
    } else if fits {
        (Strategy::Replicated, format!("the {build_side} table needs about {required} of the {available} for it"))
    } else {
        let reason = format!(
            "the {build_side} table needs about {required}, and there is {available} for it; \
             a Bloom filter of its keys is used if a trial shows that it rejects enough"
        );
        (if is_selective(build) { Strategy::Bloom } else { Strategy::ReduceSide }, reason)
    };
    let pass_count = required.0.div_ceil(available.0.max(1));
    let tries_passes = !fits
        && !uses_key_set
        && pass_count < MAX_PASS_COUNT as u64
        && can_probe_in_passes(join)
        && do_passes_spill_less(join, options);
    if tries_passes {
        reason = format!(
            "the {build_side} table needs about {required}, and there is {available} for it, so the {} table is read \
             once for each part that fits; failing that, {algorithm}",
            build_side.opposite()
        );
    }
    let may_spill_for_speed = thread_count > 1 && join.required_order.is_none();
    let tries_merge = should_try_merge(join, fits, may_spill_for_speed.then_some(options.max_raw_spill_bytes));
    if tries_merge {
        reason = format!("both tables look sorted by key, which is verified first; failing that, {algorithm}");
    }
    Ok(JoinStrategy {
        algorithm,
        tries_merge,
        tries_passes,
        is_adaptive: true,
        build_side,
        reason,
        ..JoinStrategy::default()
    })
}

fn choose_interval_strategy(join: &PhysicalJoin<'_>, memory_bytes: usize) -> JoinStrategy {
    let (side, available) = (join.strategy.build_side, Size::of(memory_bytes));
    let build = join.input_estimates()[side];
    let (required, is_size_known) = (Size(build.get_index_bytes()), build.input_row_count.is_some());
    let (algorithm, reason) = match required <= available {
        _ if !is_size_known => (
            Strategy::Replicated,
            format!("the {side} table's size is unknown, and it spills if it outgrows {available}"),
        ),
        true => (Strategy::Replicated, format!("the {side} table needs about {required} of the {available} for it")),
        false => {
            (Strategy::ReduceSide, format!("the {side} table needs about {required}, and there is {available} for it"))
        }
    };
    let copies_sorted_rows = !is_size_known || build.get_table_bytes().saturating_add(required.0) <= available.0;
    JoinStrategy { algorithm, reason, copies_sorted_rows, is_adaptive: true, ..join.strategy.clone() }
}

/// Returns whether a multi-pass join, which spills the whole build side, spills less than a hybrid join would. That
/// keeps a part of both sides in memory, and drops the probe rows that its Bloom filter rejects.
fn do_passes_spill_less(join: &PhysicalJoin<'_>, options: PlannerOptions<'_>) -> bool {
    let (estimates, build_side) = (join.input_estimates(), join.strategy.build_side);
    let (build, probe) = (estimates[build_side], estimates[build_side.opposite()]);
    !is_selective(build)
        && build.get_record_bytes().zip(probe.get_record_bytes()).is_some_and(|(build_bytes, probe_bytes)| {
            probe_bytes >= 2 * build_bytes && build_bytes <= options.max_raw_spill_bytes
        })
}

/// Returns whether the probe side of `join` is a columnar table that can be read again, in any order, for a part of its
/// keys.
fn can_probe_in_passes(join: &PhysicalJoin<'_>) -> bool {
    let side = join.strategy.build_side.opposite();
    let (input, is_ordered) = (&join.logical.sides[side], join.preserves_left_order && side == Left);
    let can_read_again = |scan: &PhysicalScan<'_>| scan.logical.table.files().iter().all(can_read_twice);
    let is_columnar_scan = join.inputs[side].as_scan().is_some_and(can_read_again) && join.inputs[side].is_columnar();
    is_columnar_scan && input.key.is_total() && !input.requires_unique_keys && !is_ordered
}

impl PhysicalJoin<'_> {
    /// Returns whether the hash table should index integer keys by value. A probe of vectors then needs no digits. A probe
    /// of records would parse them, and take one more cache miss to reach a large table's rows.
    pub fn benefits_from_integer_keys(&self) -> bool {
        let (side, build) = (self.strategy.build_side.opposite(), self.input_estimates()[self.strategy.build_side]);
        let has_few_misses = is_selective(build) || build.get_table_bytes() <= SMALL_TABLE_BYTES;
        // A validator sorts the probe side by the hashes that it receives.
        self.inputs[side].is_columnar()
            && !self.logical.sides[side].requires_unique_keys
            && (has_few_misses || self.list_column_sources().is_some())
    }
}

/// Returns the non-adaptive strategy that runs `algorithm`.
fn force_strategy(join: &PhysicalJoin<'_>, algorithm: Strategy) -> Result<JoinStrategy> {
    let tries_merge = algorithm == Strategy::Merge;
    if tries_merge && join.logical.asof.is_some() {
        return Err(Error::usage("--strategy merge cannot serve an as-of join").remedy("leave out --strategy"));
    }
    let builds_key_set = algorithm == Strategy::KeySet && join.logical.is_existence_join();
    let build_side = if builds_key_set { Right } else { join.strategy.build_side };
    Ok(JoinStrategy {
        algorithm,
        tries_merge,
        tries_passes: false,
        uses_interval_index: join.strategy.uses_interval_index,
        copies_sorted_rows: algorithm == Strategy::Replicated,
        is_adaptive: false,
        build_side,
        reason: "it was asked for".into(),
    })
}

/// Returns whether to verify the order of the inputs and merge them, which reads them twice. `max_spill_bytes` is the
/// size up to which spilling is an acceptable alternative.
fn should_try_merge(join: &PhysicalJoin<'_>, does_table_fit: bool, max_spill_bytes: Option<u64>) -> bool {
    let Some(scans) = join.input_scans() else { return false };
    let files = scans.iter().flat_map(|scan| scan.logical.table.files());
    let is_mergeable =
        join.logical.has_key() && join.find_common_sort_order().is_some() && files.clone().all(can_read_twice);

    // If a hash table fits, only a large one over plain text is slower than the second read.
    let (estimates, build_side) = (join.input_estimates(), join.strategy.build_side);
    let probe_bytes = estimates[build_side.opposite()].get_record_bytes().unwrap_or(0);
    let is_table_large = estimates[build_side].get_table_bytes() > SMALL_TABLE_BYTES.max(probe_bytes / 8);
    let is_hash_join_faster = does_table_fit && !(is_table_large && files.clone().all(|file| file.is_seekable));

    // Compressed text cannot be split into key ranges, so a merge decompresses it twice and joins it on one thread.
    let streams = files.filter(|file| file.has_lines && !file.is_seekable);
    let stream_bytes: u64 = streams.filter_map(|file| file.file.size()).sum();
    let spill_bytes = estimates.into_iter().map(Estimate::get_table_bytes).fold(0, u64::saturating_add);
    let is_spill_faster = stream_bytes > SMALL_STREAM_BYTES && max_spill_bytes.is_some_and(|max| spill_bytes <= max);

    is_mergeable && !is_hash_join_faster && !is_spill_faster
}

/// Returns whether a second scan of `file` is possible, and would not download it again.
fn can_read_twice(file: &DataFile) -> bool {
    file.file.size().is_some() && !file.file.is_remote()
}
