//! The thread that drives a job's connections, and blocking waits for its requests.

use std::future::Future;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;
use std::time::Duration;

use futures::FutureExt;
use futures::future::RemoteHandle;
use spilljoin_common::{CancellationToken, Error, KIB, MIB, MemoryPool, Reservation, Result};
use spilljoin_storage::get_descriptor_limit;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// The stack and the root certificates of the HTTP client, and its code that only later requests fault in.
const CLIENT_BYTES: usize = 3 * MIB;
/// The HTTP and TLS buffers of one connection.
const CONNECTION_BYTES: usize = 512 * KIB;
/// A job has one connection for this much of its budget.
const BUDGET_BYTES_PER_CONNECTION: usize = 16 * MIB;
const MIN_CONNECTION_COUNT: usize = 2;
const MAX_CONNECTION_COUNT: usize = 64;
/// Connections may take the limit on descriptors divided by this.
const DESCRIPTOR_DIVISOR: u64 = 8;
const CANCELLATION_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The state that all requests of a job share.
#[derive(Debug)]
pub(crate) struct Network {
    handle: Handle,
    connections: Semaphore,
    pub connection_count: usize,
    cancellation: CancellationToken,
    pub request_count: AtomicU64,
    pub received_bytes: AtomicU64,
}

/// Owns the thread of a [`Network`]. Dropping it drops all unfinished requests.
#[derive(Debug)]
pub(crate) struct NetworkThread {
    pub network: Arc<Network>,
    shutdown: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    _reservation: Reservation,
}

impl NetworkThread {
    pub fn start(memory_pool: &MemoryPool, cancellation: &CancellationToken) -> Result<Self> {
        let max_count = get_descriptor_limit() / DESCRIPTOR_DIVISOR;
        let connection_count = (memory_pool.limit_bytes() / BUDGET_BYTES_PER_CONNECTION)
            .min(usize::try_from(max_count).unwrap_or(usize::MAX))
            .clamp(MIN_CONNECTION_COUNT, MAX_CONNECTION_COUNT);
        let reservation = memory_pool.reserve(CLIENT_BYTES + connection_count * CONNECTION_BYTES, "the HTTP client")?;
        let convert_error = |error| Error::io("start the network thread", &error);
        // Only name resolution uses blocking threads.
        let runtime =
            Builder::new_current_thread().enable_all().max_blocking_threads(2).build().map_err(convert_error)?;
        let network = Arc::new(Network {
            handle: runtime.handle().clone(),
            connections: Semaphore::new(connection_count),
            connection_count,
            cancellation: cancellation.clone(),
            request_count: 0.into(),
            received_bytes: 0.into(),
        });
        let (sender, receiver) = oneshot::channel();
        let thread = std::thread::Builder::new().name("network".into()).spawn(move || {
            let _ = runtime.block_on(receiver);
            runtime.shutdown_background();
        });
        Ok(Self { network, shutdown: Some((sender, thread.map_err(convert_error)?)), _reservation: reservation })
    }
}

impl Drop for NetworkThread {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.shutdown.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl Network {
    /// Waits until fewer than [`Self::connection_count`] requests are in progress.
    pub async fn acquire_connection(&self) -> Option<SemaphorePermit<'_>> {
        self.connections.acquire().await.ok()
    }

    /// Runs `future` on the network thread, until it finishes or its handle is dropped.
    pub fn spawn<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
        let (task, handle) = future.remote_handle();
        self.handle.spawn(task);
        handle
    }

    /// Polls `future` on the calling thread until it finishes or the job is cancelled.
    pub fn wait_for<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.wait_uninterrupted(async {
            let mut future = pin!(future);
            loop {
                self.cancellation.check()?;
                if let Ok(result) = tokio::time::timeout(CANCELLATION_POLL_INTERVAL, &mut future).await {
                    return result;
                }
            }
        })
    }

    /// Like [`Self::wait_for`], for requests whose outcome must be known even if the job is cancelled.
    pub fn wait_uninterrupted<T>(&self, future: impl Future<Output = T>) -> T {
        // Tokio's own `block_on` would panic if the library's caller is an async task.
        let _context = self.handle.enter();
        futures::executor::block_on(tokio::task::coop::unconstrained(future))
    }
}
