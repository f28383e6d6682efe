//! The write operator: each thread buffers encoded rows and passes them to the table sink, in morsel order if the
//! output is ordered.

use spilljoin_common::{Result, Sequencer};
use spilljoin_planner::BATCH_BYTES;
use spilljoin_types::{ChunkCopy, ColumnBatch, Encoding, SinkWriter, TableSink, push_cell};

use crate::context::ExecutionContext;
use crate::record::reset_buffer;

/// Keeps the threads' output in order, and delimits copied row groups. A morsel is a unit of input that one thread
/// processes; morsels are numbered consecutively from 0.
#[derive(Clone, Copy)]
pub(crate) enum MorselEvent<'a> {
    /// The rows that follow belong to this morsel.
    Start(u64),
    /// The thread must wait until all earlier morsels are written.
    WaitForPredecessors,
    End,
    /// The rows up to [`Self::EndCopy`] are those of this copy's row group. Unordered output receives both too.
    BeginCopy(ChunkCopy<'a>),
    EndCopy,
}

/// The shared state of a write.
pub(crate) struct OutputSink<'a> {
    pub sink: &'a dyn TableSink,
    context: &'a ExecutionContext<'a>,
    sequencer: Sequencer,
}

impl<'a> OutputSink<'a> {
    pub fn new(sink: &'a dyn TableSink, context: &'a ExecutionContext<'a>) -> Self {
        Self { sink, context, sequencer: Sequencer::default() }
    }

    /// Returns one writer for each thread. If the output `is_ordered`, they must receive [`MorselEvent`]s.
    pub fn create_writers(&self, is_ordered: bool) -> Result<Vec<RowWriter<'_>>> {
        let create_writer = |_| RowWriter::new(self.sink, is_ordered.then_some(&self.sequencer), self.context);
        (0..self.context.thread_count()).map(create_writer).collect()
    }
}

/// One thread's buffer of encoded rows, and its writer.
pub(crate) struct RowWriter<'a> {
    /// Whole rows in `encoding`.
    pub buffer: Vec<u8>,
    /// The size at which `buffer` is due to be flushed.
    pub flush_bytes: usize,
    encoding: Encoding,
    writer: Box<dyn SinkWriter + 'a>,
    context: &'a ExecutionContext<'a>,
    sequencer: Option<&'a Sequencer>,
    morsel_index: Option<u64>,
}

impl<'a> RowWriter<'a> {
    /// Creates a writer to `sink`, whose output is ordered if there is a `sequencer`.
    pub fn new(
        sink: &'a dyn TableSink,
        sequencer: Option<&'a Sequencer>,
        context: &'a ExecutionContext<'a>,
    ) -> Result<Self> {
        Ok(Self {
            buffer: Vec::new(),
            flush_bytes: context.memory.output_batch_bytes,
            encoding: sink.encoding(),
            writer: sink.create_writer(sequencer.is_some())?,
            context,
            sequencer,
            morsel_index: None,
        })
    }

    /// Appends a row, given its encoded `columns`. Call [`Self::flush_if_full`] afterwards.
    #[inline(always)]
    pub fn append_row(&mut self, columns: &[u8]) {
        self.encoding.push_row(columns, &mut self.buffer);
    }

    /// Writes `batch` after the buffered rows. The sink must have the binary encoding.
    pub fn write_columns(&mut self, batch: &ColumnBatch<'_>) -> Result<()> {
        self.flush()?;
        if self.writer.try_push_columns(batch, &self.create_wait_fn())? {
            return Ok(());
        }
        for row in 0..batch.row_count {
            batch.vectors.iter().for_each(|vector| push_cell(&vector.get_value(row), &mut self.buffer));
            self.flush_if_full()?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= self.flush_bytes
    }

    pub fn has_oversized_row(&self) -> bool {
        self.buffer.len() > self.flush_bytes + BATCH_BYTES
    }

    #[inline(always)]
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.is_full() { self.flush() } else { Ok(()) }
    }

    /// Passes the buffered rows to the writer, which encodes them in parallel with the other threads and writes them in
    /// order.
    #[inline(never)]
    pub fn flush(&mut self) -> Result<()> {
        self.context.env.cancellation.check()?;
        if !self.buffer.is_empty() {
            self.writer.push_rows(&self.buffer, &self.create_wait_fn())?;
            reset_buffer(&mut self.buffer, self.flush_bytes);
        }
        Ok(())
    }

    /// Returns a function that waits for the predecessors of the current morsel, if the output is ordered.
    fn create_wait_fn(&self) -> impl Fn() -> Result<()> + use<'a> {
        let (morsel, cancellation) = (self.sequencer.zip(self.morsel_index), &self.context.env.cancellation);
        move || morsel.map_or(Ok(()), |(sequencer, index)| sequencer.wait_for_predecessors(index, cancellation))
    }

    /// Flushes the buffered rows, and writes those that the writer holds for the current morsel.
    fn finish_morsel(&mut self) -> Result<()> {
        self.flush()?;
        self.writer.end_morsel(&self.create_wait_fn())
    }

    pub fn handle_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        match (event, self.sequencer.zip(self.morsel_index)) {
            (MorselEvent::Start(index), _) => self.morsel_index = Some(index),
            (MorselEvent::WaitForPredecessors, _) => self.create_wait_fn()()?,
            (MorselEvent::End, Some((sequencer, index))) => {
                self.finish_morsel()?;
                sequencer.mark_finished(index);
                self.morsel_index = None;
            }
            (MorselEvent::End, None) => {}
            (MorselEvent::BeginCopy(copy), _) => {
                self.finish_morsel()?;
                self.writer.begin_copy(copy)?;
            }
            (MorselEvent::EndCopy, _) => {
                self.flush()?;
                self.handle_event(MorselEvent::WaitForPredecessors)?;
                self.writer.end_copy()?;
            }
        }
        Ok(())
    }

    pub fn close(mut self) -> Result<()> {
        self.flush()?;
        self.writer.close()
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::Fixture;

    #[test]
    fn morsels_of_several_threads_are_written_in_input_order() {
        let rows: String = (0..3000).map(|row| format!("{}\n", row * 7 % 3000)).collect();
        let fixture = Fixture::new(&format!("k\n{rows}"), &format!("k\n{rows}"));
        assert_eq!(fixture.run_join(Strategy::Replicated, Step::on("", "k")).0, Vec::from_iter(rows.lines()));
    }
}
