//! The probe of an in-memory join on vectors. The probe side's values are never copied: its vectors are forwarded with a
//! selection, beside vectors of the build side. [`JoinOutputBuilder`] decides which rows are emitted.

use std::sync::OnceLock;

use spilljoin_common::{Reservation, Result};
use spilljoin_planner::{ColumnSource, JoinSide};
use spilljoin_sort::{JoinHashTable, KeyOrder};
use spilljoin_types::{ColumnBatch, ColumnVector, MAX_VECTOR_ROW_BYTES, MAX_VECTOR_ROWS, NULL_INDEX};

use super::build_columns::{BuildColumnReader, BuildColumns};
use super::context::JoinContext;
use super::output::JoinOutputBuilder;
use crate::runtime_filter::{MeteredFilterProbe, ScanPushdown};
use crate::vector::{ALL_ROWS, KeyProbe, VectorKeys, VectorSelector, retain_rows};

/// Where an output column comes from.
#[derive(Clone, Copy)]
enum OutputSource {
    /// The parent does not read it.
    Unused,
    /// The column at this index of the probe side.
    Probe(usize),
    /// The column at this index of the [`BuildColumns`].
    Build(usize),
}

/// Creates the threads' [`VectorJoin`]s. Their shared state is built only once the output is known to accept vectors.
pub(super) struct VectorJoinFactory<'a> {
    join: &'a JoinContext<'a>,
    table: Option<&'a JoinHashTable>,
    pushdown: ScanPushdown<'a>,
    spare_bytes: usize,
    state: OnceLock<Option<VectorJoinState<'a>>>,
}

impl<'a> VectorJoinFactory<'a> {
    /// `pushdown` is the join's request of its probe side, and `used_bytes` is the memory of its build side.
    pub fn new(
        join: &'a JoinContext<'a>,
        table: Option<&'a JoinHashTable>,
        pushdown: &ScanPushdown<'a>,
        used_bytes: usize,
    ) -> Self {
        let spare_bytes = join.memory_bytes().saturating_sub(used_bytes);
        Self { join, table, pushdown: pushdown.clone(), spare_bytes, state: OnceLock::new() }
    }

    /// Builds the shared state, if the output `accepts_vectors`.
    pub fn build_shared_state(&self, accepts_vectors: bool) -> Result<()> {
        if accepts_vectors {
            let state = VectorJoinState::new(self.join, self.table, self.spare_bytes)?;
            self.state.get_or_init(|| state);
        }
        Ok(())
    }

    /// Returns one thread's state, if the join can probe with vectors.
    pub fn create_local_state(&self) -> Option<VectorJoin<'_>> {
        Some(self.state.get()?.as_ref()?.create_local_state(&self.pushdown))
    }
}

/// The state that the threads of a vectorized probe share.
struct VectorJoinState<'a> {
    join: &'a JoinContext<'a>,
    key_order: KeyOrder,
    sources: Vec<OutputSource>,
    build_columns: Option<BuildColumns<'a>>,
    _memory: Reservation,
}

impl<'a> VectorJoinState<'a> {
    /// Returns the state, if the probe side may yield vectors and the buffers fit in `spare_bytes`. Without a `table`,
    /// the build side is a set of keys.
    fn new(join: &'a JoinContext<'a>, table: Option<&'a JoinHashTable>, spare_bytes: usize) -> Result<Option<Self>> {
        let (plan, side, execution) = (join.plan, join.probe_side(), join.execution);
        let is_columnar = plan.inputs[side].is_columnar() && plan.logical.sides[side].key.is_total();
        let Some(column_sources) = plan.list_column_sources().filter(|_| is_columnar && !execution.tuning.no_vectors)
        else {
            return Ok(None);
        };
        let (probe_sources, mut build_sources): (Vec<ColumnSource>, Vec<_>) =
            column_sources.into_iter().partition(|source| source.side == side);
        build_sources.sort_unstable_by_key(|source| source.location);
        let max_build_bytes = MAX_VECTOR_ROW_BYTES / 2 / execution.metrics.joins.len();
        let table_with_columns = table.filter(|_| !build_sources.is_empty());
        let thread_bytes = KeyProbe::BYTES
            + (plan.outputs.len() + 4) * VectorSelector::VECTOR_BYTES
            + table_with_columns.map_or(0, |_| BuildColumns::get_reader_bytes(build_sources.len()));
        let bytes = thread_bytes * execution.thread_count();
        let fits =
            bytes <= spare_bytes && table_with_columns.is_none_or(|table| table.max_record_bytes() <= max_build_bytes);
        let Some(_memory) = fits.then(|| execution.env.memory_pool.try_reserve(bytes)).flatten() else {
            return Ok(None);
        };
        let mut sources = vec![OutputSource::Unused; plan.outputs.len()];
        probe_sources.iter().for_each(|source| sources[source.output_index] = OutputSource::Probe(source.column));
        for (index, source) in build_sources.iter().enumerate() {
            sources[source.output_index] = OutputSource::Build(index);
        }
        let build_columns =
            table_with_columns.map(|table| BuildColumns::new(join, table, &build_sources, spare_bytes - bytes));
        let key_order = table.map_or(execution.hash_order, JoinHashTable::key_order);
        Ok(Some(Self { join, key_order, sources, build_columns: build_columns.transpose()?, _memory }))
    }

    fn create_local_state<'s>(&'s self, pushdown: &ScanPushdown<'s>) -> VectorJoin<'s> {
        let (side, execution) = (self.join.probe_side(), self.join.execution);
        VectorJoin {
            side,
            sources: &self.sources,
            keys: KeyProbe::new(&self.join.plan.logical.sides[side].key, self.key_order, &execution.cache_pool),
            key_meter: MeteredFilterProbe::new(pushdown),
            has_runtime_filter: pushdown.runtime_filter.is_some(),
            matches: Vec::new(),
            probe_rows: Vec::new(),
            build_rows: Vec::new(),
            build_reader: self.build_columns.as_ref().map(BuildColumns::create_reader),
            selector: VectorSelector::default(),
        }
    }
}

/// One thread's state of a vectorized probe.
pub(super) struct VectorJoin<'a> {
    side: JoinSide,
    sources: &'a [OutputSource],
    keys: KeyProbe<'a>,
    key_meter: MeteredFilterProbe<'a>,
    /// Whether unmatched rows count as rejected by a runtime filter.
    has_runtime_filter: bool,
    /// For each row of the batch, the first build row with its key, or [`NULL_INDEX`].
    pub matches: Vec<u32>,
    /// The pairs to emit. A build row is [`NULL_INDEX`] if the probe row is emitted by itself.
    probe_rows: Vec<u32>,
    build_rows: Vec<u32>,
    build_reader: Option<BuildColumnReader<'a>>,
    selector: VectorSelector,
}

impl VectorJoin<'_> {
    /// Sets [`Self::matches`] by `lookup`, as in [`KeyProbe::probe`], and counts the rows of `batch`.
    pub fn find_matches(
        &mut self,
        batch: &ColumnBatch<'_>,
        lookup: impl FnMut(&VectorKeys<'_>, &mut [u32]),
        output: &mut JoinOutputBuilder<'_>,
    ) {
        let rows = &ALL_ROWS[..batch.row_count];
        if self.key_meter.needs_samples {
            self.keys
                .visit_keys(batch, rows, |keys| self.key_meter.sample_keys(keys.prefixes, |index| keys.get_key(index)));
        }
        let null_key_count = self.keys.probe(batch, rows, &mut self.matches, lookup);
        let matched_count = u64::from(self.matches.iter().map(|row| u32::from(*row != NULL_INDEX)).sum::<u32>());
        let metrics = &mut self.key_meter.local_metrics;
        metrics.row_count += rows.len() as u64;
        metrics.null_key_count += null_key_count;
        if self.has_runtime_filter {
            metrics.rejected_count += rows.len() as u64 - null_key_count - matched_count;
        }
        output.metrics.matched_counts[self.side] += matched_count;
        output.metrics.has_common_key |= matched_count > 0;
    }

    /// Emits the rows of `batch`, each of which is in at most one output row.
    pub fn emit_unique_matches(&mut self, batch: &ColumnBatch<'_>, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        let [emits_unmatched, emits_matched] = [false, true].map(|is_matched| output.emits_row(self.side, is_matched));
        self.probe_rows.extend_from_slice(&ALL_ROWS[..batch.row_count]);
        retain_rows(&mut self.probe_rows, &self.matches, |row| {
            if row == NULL_INDEX { emits_unmatched } else { emits_matched }
        });
        let is_whole_batch = self.probe_rows.len() == batch.row_count;
        if is_whole_batch {
            self.build_rows.extend_from_slice(&self.matches);
        } else {
            self.build_rows.extend(self.probe_rows.iter().map(|row| self.matches[*row as usize]));
        }
        self.emit_pairs(batch, is_whole_batch, output)
    }

    /// Buffers an output row for `probe_row` of `batch`. Call [`Self::flush`] after the batch's last one.
    #[inline]
    pub fn push_pair(
        &mut self,
        (probe_row, build_row): (u32, u32),
        batch: &ColumnBatch<'_>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        self.probe_rows.push(probe_row);
        self.build_rows.push(build_row);
        if self.probe_rows.len() == MAX_VECTOR_ROWS { self.flush(batch, output) } else { Ok(()) }
    }

    pub fn flush(&mut self, batch: &ColumnBatch<'_>, output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        self.emit_pairs(batch, false, output)
    }

    /// Emits the buffered pairs, which have each row of `batch` once if it `is_whole_batch`.
    fn emit_pairs(
        &mut self,
        batch: &ColumnBatch<'_>,
        is_whole_batch: bool,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let max_row_count = self.build_reader.as_ref().map_or(MAX_VECTOR_ROWS, |reader| reader.max_row_count);
        let needs_selection = !is_whole_batch || batch.row_count > max_row_count;
        for (probe_rows, build_rows) in self.probe_rows.chunks(max_row_count).zip(self.build_rows.chunks(max_row_count))
        {
            self.build_reader.iter_mut().for_each(|reader| reader.gather_rows(build_rows));
            let vectors = self.selector.select(self.sources.iter().map(|source| match (*source, &self.build_reader) {
                (OutputSource::Probe(column), _) => (batch.vectors[column], needs_selection.then_some(probe_rows)),
                (OutputSource::Build(index), Some(reader)) => reader.get_vector(index, build_rows),
                _ => (ColumnVector::NULL, None),
            }));
            output.emit_vectors(&ColumnBatch { vectors: &vectors, row_count: probe_rows.len() })?;
        }
        self.probe_rows.clear();
        self.build_rows.clear();
        Ok(())
    }
}
