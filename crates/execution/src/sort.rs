//! The sort operator, and the sink that feeds an external sorter.

use parking_lot::Mutex;
use spilljoin_common::{Result, run_parallel};
use spilljoin_planner::{Order, SECONDARY_SORT_FIELD, SORTED_ROW_FIELD};
use spilljoin_sort::{ExternalSorter, KeyOrder, LocalSorter, NULL_PREFIX, SortOrder, SortedReader};

use crate::context::ExecutionContext;
use crate::pipeline::{Downstream, LocalSinks, Operator, PhysicalSink, RowRefSink};
use crate::record::RowRef;
use crate::runtime_filter::ScanPushdown;
use crate::write::{MorselEvent, OutputSink};

/// Sorts the query's result. An input that produces the required order bypasses the sorter.
pub(crate) struct SortOperator<'a> {
    pub input: Box<dyn Operator + 'a>,
    pub context: &'a ExecutionContext<'a>,
}

impl Operator for SortOperator<'_> {
    fn execute(&self, pushdown: &ScanPushdown<'_>, downstream: Downstream<'_>) -> Result<()> {
        let (context, output) = (self.context, downstream.get_row_sink()?);
        let order = SortOrder { key_order: KeyOrder::Bytes, secondary_sort_key: Some(SECONDARY_SORT_FIELD) };
        let sorter = context.create_sorter(order, 1, context.memory.sort_bytes);
        let sort = SortSink { sorter: &sorter, keeps_unmatched: true };
        self.input.execute(pushdown, Downstream::RowsIfOrdered { output, sort: &sort })?;
        if !sorter.has_local_sorters() {
            return Ok(());
        }
        context.run_stage("write in order", None, || {
            let row_count =
                self.write_sorted(sorter.finish()?.create_reader(context.memory.operator_bytes)?, output)?;
            *context.metrics.output_row_count.lock() = row_count;
            Ok(row_count)
        })
    }
}

/// The final merge, which one thread at a time advances by one morsel.
struct MergeState<'a> {
    reader: SortedReader<'a>,
    morsel_count: u64,
    row_count: u64,
}

impl SortOperator<'_> {
    /// Writes the rows of `reader`, and returns their number. The merge is serial and the encoding is parallel.
    fn write_sorted(&self, reader: SortedReader<'_>, output: &OutputSink<'_>) -> Result<u64> {
        let cancellation = &self.context.env.cancellation;
        let state = Mutex::new(MergeState { reader, morsel_count: 0, row_count: 0 });
        run_parallel(output.create_writers(true)?, cancellation, |mut writer| {
            loop {
                let mut guard = state.lock();
                cancellation.check()?;
                let MergeState { reader, morsel_count, row_count } = &mut *guard;
                let result = reader.visit_while(|record| {
                    writer.append_row(record.payload_field(SORTED_ROW_FIELD));
                    *row_count += 1;
                    Ok(!writer.is_full())
                });
                // The next thread must not continue a merge that has failed.
                result.inspect_err(|_| cancellation.cancel())?;
                if writer.buffer.is_empty() {
                    return writer.close();
                }
                writer.handle_event(MorselEvent::Start(*morsel_count))?;
                *morsel_count += 1;
                // The budget has headroom for one oversized row, so its writer keeps the lock. No earlier morsel needs it.
                let _guard = writer.has_oversized_row().then_some(guard);
                writer.handle_event(MorselEvent::End)?;
            }
        })?;
        Ok(state.into_inner().row_count)
    }
}

/// Copies records into an external sorter, which becomes a hash table or sorted runs.
pub(crate) struct SortSink<'s, 'a> {
    pub sorter: &'s ExternalSorter<'a>,
    /// Whether it keeps the records that are known to have no match.
    pub keeps_unmatched: bool,
}

impl<'s, 'a> SortSink<'s, 'a> {
    pub fn create_local_states(&self) -> Result<impl Iterator<Item = LocalSortSink<'s, 'a>>> {
        let (key_order, keeps_unmatched) = (self.sorter.order().key_order, self.keeps_unmatched);
        let sorters = self.sorter.create_local_sorters()?.into_iter();
        Ok(sorters.map(move |sorter| LocalSortSink { sorter, key_order, keeps_unmatched }))
    }
}

impl PhysicalSink for SortSink<'_, '_> {
    fn create_local_sinks(&self, _: Option<Order>) -> Result<LocalSinks<'_>> {
        Ok(self.create_local_states()?.map(|sink| Box::new(sink) as _).collect())
    }
}

pub(crate) struct LocalSortSink<'s, 'a> {
    pub sorter: LocalSorter<'s, 'a>,
    key_order: KeyOrder,
    keeps_unmatched: bool,
}

impl LocalSortSink<'_, '_> {
    /// Takes a row whose prefix is [`NULL_PREFIX`].
    #[inline(always)]
    pub fn push_unmatched(&mut self, row: RowRef<'_>) -> Result<()> {
        if self.keeps_unmatched {
            row.push_to_sorter(&mut self.sorter, self.key_order.get_prefix(row.key()))
        } else {
            Ok(())
        }
    }
}

impl RowRefSink for LocalSortSink<'_, '_> {
    #[inline(always)]
    fn push_rows<'r>(&mut self, prefixes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()> {
        for (index, &prefix) in prefixes.iter().enumerate() {
            match prefix {
                NULL_PREFIX => self.push_unmatched(get_row(index))?,
                _ => get_row(index).push_to_sorter(&mut self.sorter, prefix)?,
            }
        }
        Ok(())
    }

    fn close(self) -> Result<()> {
        self.sorter.finish()
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Order, Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn sorter_runs_only_if_the_join_does_not_produce_the_order() {
        let mut fixture = Fixture::new("k\nc\na\nb\n", "k\nb\nc\na\n");
        fixture.order = Some(Order::Left);
        for (strategy, expects_sort) in [(Strategy::Replicated, false), (Strategy::ReduceSide, true)] {
            let (rows, stats) = fixture.run_join(strategy, Step::on("", "k"));
            assert_eq!(rows, ["c", "a", "b"]);
            assert_eq!(stats.stages.iter().any(|stage| stage.name == "write in order"), expects_sort);
        }
    }
}
