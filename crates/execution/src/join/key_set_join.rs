//! Semi and anti joins against an in-memory set of the distinct right keys (`key-set`).

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spilljoin_common::Result;
use spilljoin_filter::{KeySet, KeySetBuilder};
use spilljoin_planner::JoinSide::{Left, Right};
use spilljoin_planner::{Order, Strategy};
use spilljoin_sort::{ExternalSorter, LocalSorter, NULL_PREFIX, SortResult};
use spilljoin_types::{ColumnBatch, NULL_INDEX, Record, push_length_prefixed};

use super::context::JoinContext;
use super::key_range::push_down_keys;
use super::output::JoinOutputBuilder;
use super::probe::{Prober, stream_probe_side};
use super::vector_join::{VectorJoin, VectorJoinFactory};
use crate::pipeline::{LocalSinks, PhysicalSink, RowRefSink, create_vector_error};
use crate::record::RowRef;
use crate::vector::VectorKeys;

/// Runs the join if the right keys fit in memory. Otherwise returns them as sorted runs.
pub(super) fn try_key_set_join<'a>(join: &JoinContext<'a>) -> Result<Option<SortResult<'a>>> {
    let (execution, is_adaptive) = (join.execution, join.plan.strategy.is_adaptive);
    let overflow_bytes = join.memory_bytes() / 8;
    let set_bytes = execution.tuning.limit_table_bytes(join.memory_bytes() - overflow_bytes);
    let set = KeySetBuilder::new(&execution.env.memory_pool, set_bytes, execution.thread_count())?;
    if is_adaptive {
        let estimate = join.get_estimate(Right);
        set.reserve_keys((estimate.get_row_count().unwrap_or(0) as f64 / estimate.get_rows_per_key()) as u64)?;
    }
    let overflow = join.create_sorter(Right, overflow_bytes);
    overflow.start_spilling();
    let sink = KeySetSink { set: &set, overflow: &overflow, overflow_count: 0.into() };
    join.read_build_side(&sink)?;

    let overflow_count = sink.overflow_count.into_inner();
    if overflow_count == 0 {
        return probe_key_set(join, &set.finish()).map(|()| None);
    }
    if !is_adaptive {
        let required_bytes = join.memory_bytes() as u64 + KeySetBuilder::estimate_bytes(overflow_count, 0);
        return Err(join.create_shortfall_error("key set", required_bytes));
    }
    let field_count = join.plan.inputs[Right].as_scan().map_or(0, |scan| scan.layout.payload.len());
    let (mut sorters, mut record) = (overflow.create_local_sorters()?, Vec::new());
    set.drain(|key| {
        record.clear();
        Record::begin(key, &mut record);
        // Only the sort reads these payload fields, as its secondary key.
        (0..field_count).for_each(|_| push_length_prefixed(&[], &mut record));
        sorters[0].push(execution.hash_order.get_prefix(key), Record(&record))
    })?;
    sorters.into_iter().try_for_each(LocalSorter::finish)?;
    overflow.finish().map(Some)
}

/// Probes `set`, the complete right side, with the left side.
pub(super) fn probe_key_set(join: &JoinContext<'_>, set: &KeySet) -> Result<()> {
    join.record_algorithm(Strategy::KeySet);
    let mut pushdown = join.create_pushdown(Left, None);
    let mut used_bytes = set.get_memory_bytes();
    if !pushdown.keeps_unmatched {
        pushdown.runtime_filter = Some(set);
        used_bytes += push_down_keys(join, || set.list_keys(), set.key_count(), used_bytes, &mut pushdown);
    }
    let vectors = VectorJoinFactory::new(join, None, &pushdown, used_bytes);
    let create_probers = |accepts_vectors| {
        vectors.build_shared_state(accepts_vectors)?;
        let create_prober = |_| KeySetProber { set, may_match: Vec::new(), vectors: vectors.create_local_state() };
        Ok((0..join.execution.thread_count()).map(create_prober).collect())
    };
    join.close_outputs(stream_probe_side(join, pushdown, create_probers)?)
}

/// Inserts keys into the set, and spills the records whose key does not fit.
struct KeySetSink<'a> {
    set: &'a KeySetBuilder,
    overflow: &'a ExternalSorter<'a>,
    overflow_count: AtomicU64,
}

impl PhysicalSink for KeySetSink<'_> {
    fn create_local_sinks(&self, _: Option<Order>) -> Result<LocalSinks<'_>> {
        let create_sink =
            |sorter| Box::new(LocalKeySetSink { shared: self, sorter, overflow_indexes: Vec::new() }) as _;
        Ok(self.overflow.create_local_sorters()?.into_iter().map(create_sink).collect())
    }
}

struct LocalKeySetSink<'a> {
    shared: &'a KeySetSink<'a>,
    sorter: LocalSorter<'a, 'a>,
    overflow_indexes: Vec<usize>,
}

impl RowRefSink for LocalKeySetSink<'_> {
    #[inline(always)]
    fn push_rows<'r>(&mut self, hashes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()> {
        self.shared.set.insert(
            hashes,
            #[inline(always)]
            |index| get_row(index).key(),
            &mut self.overflow_indexes,
        )?;
        for index in self.overflow_indexes.drain(..).filter(|index| hashes[*index] != NULL_PREFIX) {
            self.shared.overflow_count.fetch_add(1, Relaxed);
            get_row(index).push_to_sorter(&mut self.sorter, hashes[index])?;
        }
        Ok(())
    }

    fn close(self) -> Result<()> {
        self.sorter.finish()
    }
}

struct KeySetProber<'a> {
    set: &'a KeySet,
    may_match: Vec<bool>,
    vectors: Option<VectorJoin<'a>>,
}

impl Prober for KeySetProber<'_> {
    const IS_PIPELINED: bool = true;

    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        self.set.test_membership(hashes, &mut self.may_match);
        for (index, (&hash, may_match)) in hashes.iter().zip(&self.may_match).enumerate() {
            let row = get_row(index);
            let is_matched = *may_match && hash != NULL_PREFIX && self.set.contains(hash, row.key());
            output.metrics.has_common_key |= is_matched;
            output.finalize_row(Left, row, is_matched.into())?;
        }
        Ok(())
    }

    fn accepts_vectors(&self) -> bool {
        self.vectors.is_some()
    }

    fn probe_vectors(&mut self, batch: &ColumnBatch<'_>, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let vectors = self.vectors.as_mut().ok_or_else(create_vector_error)?;
        let lookup = |keys: &VectorKeys<'_>, rows: &mut [u32]| {
            self.set.test_membership(keys.prefixes, &mut self.may_match);
            for (index, (row, may_match)) in rows.iter_mut().zip(&self.may_match).enumerate() {
                let is_matched = *may_match && self.set.contains(keys.prefixes[index], keys.get_key(index));
                *row = if is_matched { 0 } else { NULL_INDEX };
            }
        };
        vectors.find_matches(batch, lookup, output);
        vectors.emit_unique_matches(batch, output)
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_common::KIB;
    use spilljoin_planner::{How, Step, Strategy};

    use crate::test_support::{Fixture, create_key_table};

    #[test]
    fn key_set_that_overflows_spills_and_loses_no_key() {
        let mut fixture = Fixture::new(&create_key_table((0..9002).rev()), &create_key_table((2..9002).rev()));
        for (max_table_bytes, expects_spill) in [(None, false), (Some(64 * KIB), true)] {
            fixture.settings.tuning.max_table_bytes = max_table_bytes;
            let (rows, stats) = fixture.run_unordered_join(Strategy::Auto, Step::on("", "k").with_how(How::Anti));
            assert_eq!(rows, ["00000", "00001"]);
            assert_eq!([stats.strategy != "key-set", stats.spilled_bytes > 0], [expects_spill; 2]);
        }
    }
}
