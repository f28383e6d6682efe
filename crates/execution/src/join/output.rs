//! The join semantics, written once for all strategies: which pairs match, and which rows each join type emits.
//!
//! A strategy calls [`JoinOutputBuilder::probe_group`] for a row and the other side's rows with its key, and
//! [`JoinOutputBuilder::finalize_row`] once for every row, when it can gain no more matches.

use std::ops::Range;

use spilljoin_common::{Error, Result, dispatch_simd};
use spilljoin_expr::{EvalError, Expr, KeyStatus};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{
    BATCH_BYTES, BATCH_ROWS, FieldProjection, JoinExpressions, Keep, LogicalJoin, Order, PhysicalJoin, RecordProjection,
};
use spilljoin_sort::{KeyOrder, NULL_PREFIX};
use spilljoin_types::{ColumnBatch, Encoding, Record};

use super::projection::{self, ConcatProjection, RowPair};
use crate::context::ExecutionContext;
use crate::metrics::JoinOutputMetrics;
use crate::pipeline::{Downstream, LocalSink};
use crate::record::{RecordBuffer, RowRef, RowSizeLimit};
use crate::runtime_filter::{MeteredFilterProbe, ScanPushdown};
use crate::write::{MorselEvent, RowWriter};

/// The records of one side that share a key, in secondary sort order, each with a matched flag.
pub(super) trait KeyGroup {
    fn len(&self) -> usize;
    fn get_record(&self, index: usize) -> Record<'_>;
    fn set_matched(&self, index: usize);
    fn is_matched(&self, index: usize) -> bool;

    /// Returns the first index from `index` on that is not known to be matched, or the length.
    fn skip_matched(&self, index: usize) -> usize {
        (index..self.len()).find(|index| !self.is_matched(*index)).unwrap_or(self.len())
    }
}

/// The final state of an input row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MatchState {
    Matched,
    Unmatched,
    /// `--keep` chose another row with the same key.
    Superseded,
}

impl From<bool> for MatchState {
    #[inline(always)]
    fn from(is_matched: bool) -> Self {
        if is_matched { Self::Matched } else { Self::Unmatched }
    }
}

/// The part of the output that one task produces, when several tasks see the same rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct EmitMode {
    pub emits_pairs: bool,
    /// Whether the task finalizes the rows of each side.
    pub finalizes: [bool; 2],
}

impl EmitMode {
    pub const ALL: Self = Self { emits_pairs: true, finalizes: [true; 2] };
}

/// Per-thread join output: evaluates the residual predicate, the filter and the projection.
/// The alignment keeps two threads' builders out of one cache line.
#[repr(align(128))]
pub(crate) struct JoinOutputBuilder<'a> {
    pub(super) join: &'a LogicalJoin,
    pub(super) expressions: &'a JoinExpressions,
    pub(super) context: &'a ExecutionContext<'a>,
    /// Whether the output must keep the order in which rows are emitted.
    pub(super) is_ordered: bool,
    pub(super) mode: EmitMode,
    pub(super) metrics: JoinOutputMetrics,
    pub(super) has_fallible_condition: bool,
    /// Whether every pair with equal keys is a match and is emitted.
    emits_all_pairs: bool,
    /// For each side, whether an unmatched and whether a matched row is written without the other side.
    writes_single_row: [[bool; 2]; 2],
    size_limit: RowSizeLimit,
    destination: Destination<'a>,
    unmatched_writers: [Option<RowWriter<'a>>; 2],
}

enum Destination<'a> {
    /// `concat` replaces `projection` where the join has no filter.
    Rows {
        projection: &'a FieldProjection,
        concat: Option<ConcatProjection<'a>>,
        writer: RowWriter<'a>,
    },
    Records(Box<RecordOutput<'a>>),
}

/// Buffers records for the parent operator, and applies its runtime filter to them.
struct RecordOutput<'a> {
    projection: &'a RecordProjection,
    records: RecordBuffer,
    key_order: KeyOrder,
    filter_probe: MeteredFilterProbe<'a>,
    sink: Box<dyn LocalSink + 'a>,
}

impl<'a> JoinOutputBuilder<'a> {
    /// Returns one builder for each thread, for rows that are produced in `order`.
    pub(super) fn create_all(
        plan: &'a PhysicalJoin<'a>,
        context: &'a ExecutionContext<'a>,
        pushdown: &ScanPushdown<'a>,
        downstream: Downstream<'a>,
        order: Option<Order>,
    ) -> Result<Vec<Self>> {
        let (join, expressions) = (plan.logical, &plan.expressions);
        let destinations: Vec<_> = match (&expressions.row_projection, &expressions.record_projection) {
            (Some(projection), sort_projection) if order.is_some() || sort_projection.is_none() => {
                let concat = ConcatProjection::new(projection).filter(|_| plan.filter.is_none());
                let writers = downstream.get_row_sink()?.create_writers(order.is_some())?;
                writers.into_iter().map(|writer| Destination::Rows { projection, concat, writer }).collect()
            }
            (_, Some(projection)) => {
                let create_output = |sink| RecordOutput {
                    projection,
                    records: RecordBuffer::default(),
                    key_order: pushdown.key_order,
                    filter_probe: MeteredFilterProbe::new(pushdown),
                    sink,
                };
                let sinks = downstream.get_record_sink()?.create_local_sinks(order)?;
                sinks.into_iter().map(|sink| Destination::Records(create_output(sink).into())).collect()
            }
            _ => return Err(Error::internal("a join has no projection")),
        };
        let create_unmatched_writer = |side: JoinSide| {
            plan.unmatched_outputs[side].as_ref().map(|output| RowWriter::new(&*output.sink, None, context)).transpose()
        };
        let create_builder = |destination| {
            Ok(Self {
                join,
                expressions,
                context,
                is_ordered: order.is_some(),
                mode: EmitMode::ALL,
                metrics: JoinOutputMetrics::default(),
                has_fallible_condition: expressions.condition.as_ref().is_some_and(Expr::can_fail),
                emits_all_pairs: join.emits_pairs() && join.keep.is_none() && join.is_decided_by_key(),
                writes_single_row: JoinSide::BOTH
                    .map(|side| [join.writes_unmatched(side), join.emits_matched_once(side)]),
                size_limit: RowSizeLimit::for_join(context.env),
                destination,
                unmatched_writers: [create_unmatched_writer(Left)?, create_unmatched_writer(Right)?],
            })
        };
        destinations.into_iter().map(create_builder).collect()
    }

    /// Joins a `row` of `side` with `group`, the other side's rows with its key. Returns whether it has a match.
    #[inline(always)]
    pub(super) fn probe_group(&mut self, side: JoinSide, row: RowRef<'_>, group: &impl KeyGroup) -> Result<bool> {
        self.metrics.has_common_key = true;
        // A filter may reject every pair of a large group, and then no flush would notice a cancellation.
        if group.len() > BATCH_ROWS {
            self.context.env.cancellation.check()?;
        }
        if !(self.emits_all_pairs && self.mode.emits_pairs) {
            return self.probe_group_with_condition(side, row, group);
        }
        for index in 0..group.len() {
            group.set_matched(index);
            self.emit_pair(RowPair::new(side, row, Some(group.get_record(index))))?;
        }
        Ok(true)
    }

    #[inline(never)]
    fn probe_group_with_condition(&mut self, side: JoinSide, row: RowRef<'_>, group: &impl KeyGroup) -> Result<bool> {
        if !self.join.emits_pairs() {
            return self.probe_group_for_existence(side, row, group);
        }
        let mut is_matched = false;
        for index in self.get_kept_range(group.len()) {
            let pair = RowPair::new(side, row, Some(group.get_record(index)));
            if self.is_match(pair)? {
                is_matched = true;
                group.set_matched(index);
                self.emit_match(pair)?;
            }
        }
        Ok(is_matched)
    }

    /// Probes for a semi or anti join, skipping the pairs that cannot change a matched flag. Every row is still in at least
    /// one pair that is evaluated, so that an invalid value is reported whichever rows match first.
    fn probe_group_for_existence(&mut self, side: JoinSide, row: RowRef<'_>, group: &impl KeyGroup) -> Result<bool> {
        let candidates = self.get_kept_range(group.len());
        let Some(last) = candidates.clone().last() else { return Ok(false) };
        if self.join.is_decided_by_key() {
            if !group.is_matched(last) {
                candidates.for_each(|index| group.set_matched(index));
            }
            return Ok(true);
        }
        let test_pair = |index: usize| self.is_match(RowPair::new(side, row, Some(group.get_record(index))));
        let mut remaining = candidates;
        if self.stops_at_first_match(side) {
            // The flags of the right rows are not needed, so the last one records that the whole group has been evaluated.
            if self.has_fallible_condition && !group.is_matched(last) {
                remaining.clone().try_for_each(|index| test_pair(index).map(drop))?;
                group.set_matched(last);
            }
            return remaining.map(test_pair).find(|result| !matches!(result, Ok(false))).unwrap_or(Ok(false));
        }
        let (needs_result, mut is_matched) = (side == Left || self.join.writes_unmatched(Right), false);
        while let Some(index) = remaining.next() {
            if test_pair(index)? {
                is_matched = true;
                group.set_matched(index);
            }
            if is_matched || !needs_result {
                remaining.start = group.skip_matched(remaining.start);
            }
        }
        Ok(is_matched)
    }

    /// Returns whether nothing depends on the matches of a probe row of `side` after its first.
    #[inline(always)]
    pub(super) fn stops_at_first_match(&self, side: JoinSide) -> bool {
        side == Left && !self.join.emits_pairs() && !self.join.writes_unmatched(Right)
    }

    /// Returns whether a `pair` with equal keys has overlapping intervals, and satisfies the residual predicate.
    #[inline(always)]
    fn is_match(&self, pair: RowPair<'_>) -> Result<bool> {
        if let (Some(fields), [Some(RowRef::Record(left)), Some(RowRef::Record(right))]) =
            (self.expressions.bound_fields, pair.0)
            && !fields[Left].get_interval(left).overlaps(fields[Right].get_interval(right))
        {
            return Ok(false);
        }
        self.evaluate_predicate(self.expressions.condition.as_ref(), pair)
    }

    /// Returns the indexes that `--keep` retains among `len` right rows of one key.
    #[inline(always)]
    pub(super) fn get_kept_range(&self, len: usize) -> Range<usize> {
        match self.join.keep {
            None => 0..len,
            Some(Keep::First) => 0..1,
            Some(Keep::Last) => len - 1..len,
        }
    }

    /// Returns whether [`Self::emit_unique_matches`] may be used.
    pub(super) fn can_emit_unique_matches(&self) -> bool {
        self.emits_all_pairs && self.can_emit_payload_pairs()
    }

    /// Probes and finalizes rows of `side` that have exactly one match each, given the first payload fields of each
    /// pair. No pair may exceed [`BATCH_BYTES`].
    pub(super) fn emit_unique_matches(&mut self, side: JoinSide, payloads: &[[&[u8]; 2]]) -> Result<()> {
        self.metrics.has_common_key |= !payloads.is_empty();
        self.metrics.matched_counts[side] += payloads.len() as u64;
        self.emit_payload_pairs(payloads)
    }

    /// Returns whether [`Self::emit_payload_pairs`] may be used.
    pub(super) fn can_emit_payload_pairs(&self) -> bool {
        self.join.emits_pairs() && matches!(self.destination, Destination::Rows { concat: Some(_), .. })
    }

    /// Emits matching pairs, given their first payload fields. No pair may exceed [`BATCH_BYTES`].
    #[inline(never)]
    pub(super) fn emit_payload_pairs(&mut self, payloads: &[[&[u8]; 2]]) -> Result<()> {
        let Destination::Rows { concat: Some(concat), writer, .. } = &mut self.destination else { return Ok(()) };
        self.metrics.row_count += payloads.len() as u64;
        let (concat, flush_bytes, mut remaining) = (*concat, writer.flush_bytes, payloads.iter());
        while dispatch_simd(
            #[inline(always)]
            || concat.push_rows_until(&mut remaining, flush_bytes, &mut writer.buffer),
        ) {
            writer.flush()?;
        }
        Ok(())
    }

    /// Returns whether [`Self::emit_vectors`] may be used: equal keys alone make a match, nothing else reads the pairs,
    /// and the consumer takes vectors.
    pub(super) fn accepts_vectors(&self) -> bool {
        let has_one_output = self.expressions.filter.is_none() && self.unmatched_writers.iter().all(Option::is_none);
        let is_consumer_ready = match &self.destination {
            Destination::Rows { projection, .. } => projection.encoding == Encoding::Binary,
            Destination::Records(output) => output.sink.accepts_vectors(),
        };
        self.join.is_decided_by_key() && has_one_output && is_consumer_ready
    }

    /// Returns whether a row of `side` is in the result, in pairs or by itself, given whether it `is_matched`.
    pub(super) fn emits_row(&self, side: JoinSide, is_matched: bool) -> bool {
        if is_matched {
            self.join.emits_pairs() || self.join.emits_matched_once(side)
        } else {
            self.join.emits_unmatched(side)
        }
    }

    /// Emits output rows that the caller has chosen by [`Self::emits_row`] and [`Self::get_kept_range`].
    pub(super) fn emit_vectors(&mut self, batch: &ColumnBatch<'_>) -> Result<()> {
        self.metrics.row_count += batch.row_count as u64;
        self.context.env.cancellation.check()?;
        match &mut self.destination {
            Destination::Rows { writer, .. } => writer.write_columns(batch),
            Destination::Records(output) => output.flush().and_then(|()| output.sink.push_vectors(batch)),
        }
    }

    /// Counts a `row` of `side` that can gain no more matches, and emits it by itself if the join type requires that.
    #[inline(always)]
    pub(super) fn finalize_row(&mut self, side: JoinSide, row: RowRef<'_>, state: MatchState) -> Result<()> {
        let (is_responsible, is_matched) = (self.mode.finalizes[side], state == MatchState::Matched);
        self.metrics.matched_counts[side] += u64::from(is_responsible & is_matched);
        if is_responsible & self.writes_single_row[side][usize::from(is_matched)] {
            return self.write_single_row(side, row, state);
        }
        Ok(())
    }

    #[inline(never)]
    fn write_single_row(&mut self, side: JoinSide, row: RowRef<'_>, state: MatchState) -> Result<()> {
        if state != MatchState::Matched
            && let (Some(writer), Some(field)) =
                (&mut self.unmatched_writers[side], self.expressions.unmatched_row_fields[side])
        {
            writer.append_row(row.payload_field(field));
            writer.flush_if_full()?;
        }
        let is_emitted = state != MatchState::Superseded && self.emits_row(side, state == MatchState::Matched);
        if is_emitted { self.emit_pair(RowPair::new(side, row, None)) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn evaluate_predicate(&self, predicate: Option<&Expr>, pair: RowPair<'_>) -> Result<bool> {
        let Some(predicate) = predicate else { return Ok(true) };
        predicate.evaluate_predicate(&pair).map_err(|error| self.add_error_location(error, pair))
    }

    /// Emits a matching `pair`, if the join type and the mode emit pairs.
    #[inline(always)]
    pub(super) fn emit_match(&mut self, pair: RowPair<'_>) -> Result<()> {
        if self.mode.emits_pairs && self.join.emits_pairs() { self.emit_pair(pair) } else { Ok(()) }
    }

    #[inline(always)]
    fn emit_pair(&mut self, pair: RowPair<'_>) -> Result<()> {
        if let Destination::Rows { concat: Some(concat), writer, .. } = &mut self.destination
            && pair.size_bytes() <= BATCH_BYTES
        {
            concat.push_row(pair, &mut writer.buffer);
            self.metrics.row_count += 1;
            return writer.flush_if_full();
        }
        let [left, right] = pair.0;
        self.filter_and_project(left, right)
    }

    #[inline(never)]
    fn filter_and_project(&mut self, left: Option<RowRef<'_>>, right: Option<RowRef<'_>>) -> Result<()> {
        let pair = RowPair([left, right]);
        if !self.evaluate_predicate(self.expressions.filter.as_ref(), pair)? {
            return Ok(());
        }
        if pair.size_bytes() > BATCH_BYTES { self.project_oversized_pair(pair) } else { self.project_pair(pair) }
    }

    #[cold]
    fn project_oversized_pair(&mut self, pair: RowPair<'_>) -> Result<()> {
        self.flush()?;
        // Waiting with the lock held would block the threads that this one waits for.
        self.handle_event(MorselEvent::WaitForPredecessors)?;
        let _guard = self.context.oversized_row_lock.lock();
        self.project_pair(pair)?;
        self.flush()
    }

    #[inline(always)]
    fn project_pair(&mut self, pair: RowPair<'_>) -> Result<()> {
        self.metrics.row_count += 1;
        let is_full = match &mut self.destination {
            Destination::Rows { projection, writer, .. } => {
                projection::push_row(projection, pair, self.size_limit, &mut writer.buffer).map(|()| writer.is_full())
            }
            Destination::Records(output) => output.push_record(pair, self.size_limit),
        };
        if is_full.map_err(|error| self.add_error_location(error, pair))? { self.flush() } else { Ok(()) }
    }

    #[inline(never)]
    fn flush(&mut self) -> Result<()> {
        match &mut self.destination {
            Destination::Rows { writer, .. } => writer.flush(),
            Destination::Records(output) => self.context.env.cancellation.check().and_then(|()| output.flush()),
        }
    }

    #[cold]
    pub(super) fn add_error_location(&self, EvalError { column, error }: EvalError, pair: RowPair<'_>) -> Error {
        let find_row_id = |column: usize| {
            let location = self.expressions.error_locations.get(&column)?;
            Some((location.input_index, pair.get_row((column % 2).into())?.payload_field(location.field)))
        };
        match column.and_then(find_row_id) {
            Some((input_index, row_id)) => self.context.add_error_location(error, input_index, row_id),
            None => error,
        }
    }

    pub(super) fn handle_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        let is_copy_boundary = matches!(event, MorselEvent::BeginCopy(_) | MorselEvent::EndCopy);
        match &mut self.destination {
            _ if !self.is_ordered && !is_copy_boundary => Ok(()),
            Destination::Rows { writer, .. } => writer.handle_event(event),
            Destination::Records(output) => {
                if is_copy_boundary || matches!(event, MorselEvent::End) {
                    output.flush()?;
                }
                output.sink.handle_event(event)
            }
        }
    }

    /// Flushes the buffered output, and finishes the downstream sink.
    pub(super) fn close(mut self) -> Result<()> {
        self.flush()?;
        self.unmatched_writers.into_iter().flatten().try_for_each(RowWriter::close)?;
        self.context.metrics.joins[self.join.step_index].output.lock().merge(&self.metrics);
        match self.destination {
            Destination::Rows { writer, .. } => writer.close(),
            Destination::Records(output) => output.sink.finish(),
        }
    }
}

impl RecordOutput<'_> {
    /// Appends the record of `pair`, and returns whether the buffer is full.
    #[inline(always)]
    fn push_record(&mut self, pair: RowPair<'_>, size_limit: RowSizeLimit) -> Result<bool, EvalError> {
        let status = projection::push_record(self.projection, pair, size_limit, &mut self.records.bytes)?;
        // Any prefix but the null one stands in until `flush` hashes the batch.
        self.records.end_record(if status == KeyStatus::Valid { !NULL_PREFIX } else { NULL_PREFIX });
        if status == KeyStatus::Unparsed {
            let describe = || projection::describe_unparsed_key(self.projection, pair);
            self.filter_probe.local_metrics.unparsed.add_keys(1, 0, describe);
        }
        Ok(self.records.bytes.len() >= BATCH_BYTES || self.records.len() >= BATCH_ROWS)
    }

    fn flush(&mut self) -> Result<()> {
        let records = &mut self.records;
        if records.len() == 0 {
            return Ok(());
        }
        for index in 0..records.len() {
            if records.prefixes[index] != NULL_PREFIX {
                records.prefixes[index] = self.key_order.get_prefix(records.get_record(index).key());
            }
        }
        self.filter_probe.sample_keys(&records.prefixes, |index| records.get_record(index).key());
        self.filter_probe.apply_filter(&mut records.prefixes);
        self.sink.push_records(records)?;
        records.reset(BATCH_BYTES);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{How, Keep, Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn each_join_type_emits_its_rows() {
        let fixture = Fixture::new("k,v\na,1\nb,2\n,3\n", "k,w\na,4\na,5\nc,6\n,7\n");
        let step = |how| Step::on("", "k").with_how(how);
        for (step, expected) in [
            (step(How::Inner), "a,1,4 a,1,5"),
            (step(How::Left).with_keep(Keep::Last), ",3, a,1,5 b,2,"),
            (step(How::Right).with_keep(Keep::First), ",,7 a,1,4 c,,6"),
            (step(How::Full).with_condition("w = '4'"), ",,7 ,3, a,,5 a,1,4 b,2, c,,6"),
            (step(How::Semi), "a,1"),
            (step(How::Anti), ",3 b,2"),
        ] {
            for strategy in [Strategy::Replicated, Strategy::ReduceSide] {
                assert_eq!(fixture.run_unordered_join(strategy, step.clone()).0.join(" "), expected, "{}", step.how);
            }
        }
    }
}
