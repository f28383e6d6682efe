//! Pulls record batches from their reader on a separate thread, so that cancellation ends a wait for a blocked reader.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, Error, MIB, Result};

/// The longest wait between two cancellation checks.
const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// How long a job that ends early waits for the reader's current call. After that the thread is detached.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(500);
/// A reader may run an interpreter or a query engine, which expects the stack of a main thread.
const STACK_BYTES: usize = 8 * MIB;

type Reader = Box<dyn RecordBatchReader + Send>;
/// `None` is the end of the stream.
type Message = Option<Result<RecordBatch, ArrowError>>;

/// A reader that belongs to the first queue that needs a batch from it.
#[derive(Clone)]
pub struct SharedReader(Arc<Mutex<Option<Reader>>>);

impl SharedReader {
    pub fn new(reader: Reader) -> Self {
        Self(Arc::new(Mutex::new(Some(reader))))
    }
}

/// The unread, non-empty batches of a stream.
pub struct BatchQueue {
    /// The batches that have been read ahead.
    pub buffered: VecDeque<RecordBatch>,
    source: Source,
    schema: SchemaRef,
    cancellation: CancellationToken,
}

enum Source {
    Unstarted(SharedReader),
    Running(ProducerThread),
    Failed(Error),
    Ended,
}

impl BatchQueue {
    pub fn new(reader: SharedReader, schema: SchemaRef, cancellation: CancellationToken) -> Self {
        Self { buffered: VecDeque::new(), source: Source::Unstarted(reader), schema, cancellation }
    }

    /// Returns a queue of only the buffered batches.
    pub fn clone_buffered(&self) -> Self {
        let (schema, cancellation) = (self.schema.clone(), self.cancellation.clone());
        Self { buffered: self.buffered.clone(), source: Source::Ended, schema, cancellation }
    }

    /// Returns whether no batch follows the buffered ones.
    pub fn has_ended(&self) -> bool {
        matches!(self.source, Source::Ended)
    }

    /// Removes and returns the next batch, or `None` at the end.
    pub fn pop_batch(&mut self) -> Result<Option<RecordBatch>> {
        if self.buffered.is_empty() {
            self.buffer_batch()?;
        }
        Ok(self.buffered.pop_front())
    }

    /// Appends one batch to `buffered` and returns it, or returns `None` at the end. An error is permanent.
    pub fn buffer_batch(&mut self) -> Result<Option<&RecordBatch>> {
        let received = self.receive_batch().inspect_err(|error| self.source = Source::Failed(error.clone()))?;
        let Some(batch) = received else { return Ok(None) };
        self.buffered.push_back(batch);
        Ok(self.buffered.back())
    }

    fn receive_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            self.cancellation.check()?;
            match &self.source {
                Source::Unstarted(reader) => self.source = Source::Running(ProducerThread::start(reader)?),
                Source::Failed(error) => return Err(error.clone()),
                Source::Ended => return Ok(None),
                Source::Running(producer) => match producer.messages.recv_timeout(POLL_TIMEOUT) {
                    Ok(Some(Ok(batch))) if batch.num_rows() > 0 => return self.check_types(batch).map(Some),
                    Ok(Some(Ok(_))) | Err(RecvTimeoutError::Timeout) => {}
                    Ok(Some(Err(error))) => return Err(convert_reader_error(error)),
                    Ok(None) => self.source = Source::Ended,
                    Err(RecvTimeoutError::Disconnected) => return Err(Error::data("the Arrow reader panicked")),
                },
            }
        }
    }

    fn check_types(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (expected, actual) = (self.schema.fields(), batch.schema_ref().fields());
        let mut pairs = expected.iter().zip(actual);
        if expected.len() != actual.len() || pairs.any(|(left, right)| left.data_type() != right.data_type()) {
            return Err(Error::data("a record batch has other column types than the schema of its stream"));
        }
        Ok(batch)
    }
}

fn convert_reader_error(error: ArrowError) -> Error {
    let message = if let ArrowError::ExternalError(cause) = &error { cause.to_string() } else { error.to_string() };
    Error::data(format!("the Arrow stream failed: {}", message.trim_end())).with_source(error)
}

/// The thread that calls the reader, one batch ahead of the queue.
struct ProducerThread {
    /// Dropped first, which makes the thread exit.
    messages: Receiver<Message>,
    _exit_guard: ExitGuard,
}

impl ProducerThread {
    fn start(reader: &SharedReader) -> Result<Self> {
        let Some(reader) = reader.0.lock().take() else {
            let error = Error::usage("this Arrow stream has been read already");
            return Err(error.remedy("create a new stream for each use, or collect it into a table first"));
        };
        let ((sender, messages), (exit_sender, exit_receiver)) = (sync_channel(0), sync_channel(0));
        let produce = move || {
            send_batches(reader, &sender);
            drop(exit_sender);
        };
        let spawned = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(produce);
        spawned.map_err(|error| Error::io("start a thread", &error))?;
        Ok(Self { messages, _exit_guard: ExitGuard(exit_receiver) })
    }
}

/// Sends the batches of `reader` up to its end or its first error, or until the receiver is dropped.
fn send_batches(mut reader: Reader, sender: &SyncSender<Message>) {
    loop {
        let message = reader.next();
        let is_last = !matches!(message, Some(Ok(_)));
        if sender.send(message).is_err() || is_last {
            return;
        }
    }
}

/// Waits, when it is dropped, until the thread has dropped its reader.
struct ExitGuard(Receiver<()>);

impl Drop for ExitGuard {
    fn drop(&mut self) {
        let _ = self.0.recv_timeout(SHUTDOWN_TIMEOUT);
    }
}
