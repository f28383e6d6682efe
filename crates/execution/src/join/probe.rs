//! Streams the probe side through a strategy's per-thread state and its output builder.

use parking_lot::Mutex;
use spilljoin_common::Result;
use spilljoin_planner::{JoinSide, Order};
use spilljoin_types::ColumnBatch;

use super::context::JoinContext;
use super::output::JoinOutputBuilder;
use crate::pipeline::{LocalSinks, PhysicalSink, RowRefSink, create_vector_error};
use crate::record::RowRef;
use crate::runtime_filter::ScanPushdown;
use crate::write::MorselEvent;

/// One thread's handling of the probe side.
pub(super) trait Prober: Send + Sized {
    /// Whether all output for a row is emitted before the next row is probed, so that the input order can be kept.
    const IS_PIPELINED: bool;

    /// Takes one row for each of `hashes`, which `get_row` returns by index.
    fn probe_rows<'r>(
        &mut self,
        hashes: &[u64],
        get_row: impl Fn(usize) -> RowRef<'r>,
        output: &mut JoinOutputBuilder<'_>,
    ) -> Result<()>;

    /// Returns whether [`Self::probe_vectors`] may be called.
    fn accepts_vectors(&self) -> bool {
        false
    }

    fn probe_vectors(&mut self, _batch: &ColumnBatch<'_>, _output: &mut JoinOutputBuilder<'_>) -> Result<()> {
        Err(create_vector_error())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// Reads the probe side, with one prober from `create_probers(accepts_vectors)` on each thread. Returns the threads'
/// output builders, which are still open.
pub(super) fn stream_probe_side<'a, P: Prober>(
    join: &JoinContext<'a>,
    pushdown: ScanPushdown<'_>,
    create_probers: impl Fn(bool) -> Result<Vec<P>> + Sync,
) -> Result<Vec<JoinOutputBuilder<'a>>> {
    stream_to_outputs(join, pushdown, Vec::new(), create_probers)
}

/// Like [`stream_probe_side`], but continues with the open `outputs` of an earlier pass, if there are any.
pub(super) fn stream_to_outputs<'a, P: Prober>(
    join: &JoinContext<'a>,
    pushdown: ScanPushdown<'_>,
    outputs: Vec<JoinOutputBuilder<'a>>,
    create_probers: impl Fn(bool) -> Result<Vec<P>> + Sync,
) -> Result<Vec<JoinOutputBuilder<'a>>> {
    let (plan, side) = (join.plan, join.probe_side());
    // Unmatched right rows have no position in left order, so a required order needs the sort.
    let needs_sort = plan.required_order.is_some() && plan.logical.emits_unmatched(JoinSide::Right);
    let preserves_order = plan.preserves_left_order && P::IS_PIPELINED && side == JoinSide::Left && !needs_sort;
    let sink = ProbeSink { join, preserves_order, create_probers: &create_probers, finished_outputs: outputs.into() };
    join.read_input(side, &ScanPushdown { preserves_order, ..pushdown }, &sink)?;
    Ok(sink.finished_outputs.into_inner())
}

struct ProbeSink<'s, 'a, P> {
    join: &'s JoinContext<'a>,
    preserves_order: bool,
    create_probers: &'s (dyn Fn(bool) -> Result<Vec<P>> + Sync),
    finished_outputs: Mutex<Vec<JoinOutputBuilder<'a>>>,
}

impl<P: Prober> PhysicalSink for ProbeSink<'_, '_, P> {
    fn create_local_sinks(&self, order: Option<Order>) -> Result<LocalSinks<'_>> {
        let mut outputs = std::mem::take(&mut *self.finished_outputs.lock());
        if outputs.is_empty() {
            outputs = self.join.create_outputs(order.filter(|_| self.preserves_order))?;
        }
        let create_sink =
            |(prober, output)| LocalProbeSink { prober, output, finished_outputs: &self.finished_outputs };
        let probers = (self.create_probers)(outputs.iter().all(JoinOutputBuilder::accepts_vectors))?;
        Ok(probers.into_iter().zip(outputs).map(|state| Box::new(create_sink(state)) as _).collect())
    }
}

struct LocalProbeSink<'s, 'a, P> {
    prober: P,
    output: JoinOutputBuilder<'a>,
    finished_outputs: &'s Mutex<Vec<JoinOutputBuilder<'a>>>,
}

impl<P: Prober> RowRefSink for LocalProbeSink<'_, '_, P> {
    #[inline(always)]
    fn push_rows<'r>(&mut self, hashes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()> {
        self.prober.probe_rows(hashes, get_row, &mut self.output)
    }

    fn has_vector_path(&self) -> bool {
        self.prober.accepts_vectors()
    }

    fn consume_vectors(&mut self, batch: &ColumnBatch<'_>) -> Result<()> {
        self.prober.probe_vectors(batch, &mut self.output)
    }

    fn forward_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        self.output.handle_event(event)
    }

    fn close(self) -> Result<()> {
        self.prober.finish()?;
        self.finished_outputs.lock().push(self.output);
        Ok(())
    }
}
