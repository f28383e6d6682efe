//! The interfaces between operators. An [`Operator`] pushes its output to the sink of its parent, which has shared
//! state ([`PhysicalSink`]) and one [`LocalSink`] for each thread. Dispatch is dynamic per batch and static per row.

use spilljoin_common::{Error, Result};
use spilljoin_planner::Order;
use spilljoin_types::{ByteSpan, ColumnBatch};

use crate::record::{RecordBuffer, RowRef};
use crate::runtime_filter::ScanPushdown;
use crate::write::{MorselEvent, OutputSink};

/// The executable form of a plan node.
pub(crate) trait Operator: Sync {
    /// Pushes the node's whole output to `downstream` on all threads, running its inputs as needed.
    fn execute(&self, pushdown: &ScanPushdown<'_>, downstream: Downstream<'_>) -> Result<()>;
}

/// The consumer of an operator's output.
#[derive(Clone, Copy)]
pub(crate) enum Downstream<'a> {
    /// Takes records in the layout that the planner assigned.
    Records(&'a dyn PhysicalSink),
    /// Takes encoded rows.
    Rows(&'a OutputSink<'a>),
    /// `output` takes encoded rows if the operator produces the required order. Otherwise `sort` takes records.
    RowsIfOrdered { output: &'a OutputSink<'a>, sort: &'a dyn PhysicalSink },
}

impl<'a> Downstream<'a> {
    /// Returns the sink for an operator that produces records.
    pub fn get_record_sink(self) -> Result<&'a dyn PhysicalSink> {
        match self {
            Self::Records(sink) | Self::RowsIfOrdered { sort: sink, .. } => Ok(sink),
            Self::Rows(_) => Err(Error::internal("an operator that produces records feeds a sink of rows")),
        }
    }

    /// Returns the sink for an operator that produces rows.
    pub fn get_row_sink(self) -> Result<&'a OutputSink<'a>> {
        match self {
            Self::Rows(output) | Self::RowsIfOrdered { output, .. } => Ok(output),
            Self::Records(_) => Err(Error::internal("an operator that produces rows feeds a sink of records")),
        }
    }
}

pub(crate) type LocalSinks<'a> = Vec<Box<dyn LocalSink + 'a>>;

/// The shared state of a consumer of records.
pub(crate) trait PhysicalSink: Sync {
    /// Returns one sink for each thread, for records that arrive in `order`. It is called once, just before they do.
    fn create_local_sinks(&self, order: Option<Order>) -> Result<LocalSinks<'_>>;
}

/// One thread's state of a consumer of records.
pub(crate) trait LocalSink: Send {
    fn push_records(&mut self, records: &RecordBuffer) -> Result<()>;

    /// Takes rows that were not materialized, if it can. Returns whether it did.
    fn try_push_borrowed(&mut self, _rows: BorrowedRows<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Returns whether [`Self::push_vectors`] may be called, besides the other methods.
    fn accepts_vectors(&self) -> bool {
        false
    }

    /// Takes rows as vectors of the producer's columns. No key has been encoded, counted or filtered for them.
    fn push_vectors(&mut self, _batch: &ColumnBatch<'_>) -> Result<()> {
        Err(create_vector_error())
    }

    /// Acts on `event`, or forwards it.
    fn handle_event(&mut self, _event: MorselEvent<'_>) -> Result<()> {
        Ok(())
    }

    /// Called after the last batch, on the sink's own thread.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// A [`LocalSink`] that handles materialized and borrowed rows with one generic method.
pub(crate) trait RowRefSink: Send {
    /// Takes one row for each of `prefixes`, which `get_row` returns by index.
    fn push_rows<'r>(&mut self, prefixes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()>;

    /// See [`LocalSink::accepts_vectors`].
    fn has_vector_path(&self) -> bool {
        false
    }

    /// See [`LocalSink::push_vectors`].
    fn consume_vectors(&mut self, _batch: &ColumnBatch<'_>) -> Result<()> {
        Err(create_vector_error())
    }

    /// See [`LocalSink::handle_event`].
    fn forward_event(&mut self, _event: MorselEvent<'_>) -> Result<()> {
        Ok(())
    }

    /// See [`LocalSink::finish`].
    fn close(self) -> Result<()>;
}

impl<T: RowRefSink> LocalSink for T {
    fn push_records(&mut self, records: &RecordBuffer) -> Result<()> {
        self.push_rows(
            &records.prefixes,
            #[inline(always)]
            |index| records.get_record(index).into(),
        )
    }

    fn try_push_borrowed(&mut self, rows: BorrowedRows<'_>) -> Result<bool> {
        self.push_rows(
            rows.prefixes,
            #[inline(always)]
            move |index| RowRef::Borrowed {
                key: rows.keys[index].slice(rows.key_bytes),
                payload: rows.payloads[index].slice(rows.payload_bytes),
            },
        )?;
        Ok(true)
    }

    fn accepts_vectors(&self) -> bool {
        self.has_vector_path()
    }

    fn push_vectors(&mut self, batch: &ColumnBatch<'_>) -> Result<()> {
        self.consume_vectors(batch)
    }

    fn handle_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        self.forward_event(event)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.close()
    }
}

pub(crate) fn create_vector_error() -> Error {
    Error::internal("a sink of records was given vectors")
}

/// Rows that need no materialization, since each is a key and at most one contiguous span of the scanned batch.
#[derive(Clone, Copy)]
pub(crate) struct BorrowedRows<'a> {
    pub prefixes: &'a [u64],
    pub key_bytes: &'a [u8],
    pub keys: &'a [ByteSpan],
    pub payload_bytes: &'a [u8],
    pub payloads: &'a [ByteSpan],
}
