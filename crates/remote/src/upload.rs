//! Multipart uploads. An upload is invisible until it is completed, so that is the commit; otherwise it is aborted.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::RemoteHandle;
use object_store::multipart::PartId;
use object_store::{MultipartId, ObjectStoreExt};
use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, Error, ErrorKind, MIB, Reservation, Result, Size};
use spilljoin_storage::{FileVersion, OutputTarget, PendingCleanup, WritableFile};
use tokio::sync::OnceCell;

use crate::store::ObjectClient;

/// S3's limits. All parts but the last have one size, which some stores require.
const MIN_PART_BYTES: usize = 5 * MIB;
const MAX_PART_COUNT: usize = 10_000;
const MAX_PART_BYTES: usize = 64 * MIB;
/// A part takes the memory budget divided by this, within the limits above.
const PART_BUDGET_DIVISOR: usize = 32;
/// From this budget on, a part is filled while the previous one is sent.
const MIN_OVERLAP_BUDGET_BYTES: usize = 128 * MIB;
/// How long a failed job tries to abort an upload.
pub(crate) const ABORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The buffers of one open upload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UploadSizing {
    part_bytes: usize,
    has_second_buffer: bool,
}

impl UploadSizing {
    pub fn for_budget(budget_bytes: usize) -> Self {
        Self {
            part_bytes: (budget_bytes / PART_BUDGET_DIVISOR).clamp(MIN_PART_BYTES, MAX_PART_BYTES),
            has_second_buffer: budget_bytes >= MIN_OVERLAP_BUDGET_BYTES,
        }
    }

    pub fn get_memory_bytes(self) -> usize {
        self.part_bytes * (1 + usize::from(self.has_second_buffer))
    }
}

/// The requests of one multipart upload.
#[derive(Debug)]
pub(crate) struct MultipartUpload {
    pub object: ObjectClient,
    id: OnceCell<MultipartId>,
    parts: Mutex<BTreeMap<usize, PartId>>,
    size: AtomicU64,
    is_completed: AtomicBool,
}

impl MultipartUpload {
    pub fn new(object: ObjectClient) -> Self {
        Self { object, id: OnceCell::new(), parts: Mutex::default(), size: 0.into(), is_completed: false.into() }
    }

    fn convert_error(&self, error: &object_store::Error) -> Error {
        self.object.store.errors.convert_error("write it", error)
    }

    /// Returns the id of the upload, which the first call starts.
    pub async fn get_id(&self) -> Result<&MultipartId> {
        let ObjectClient { store, key, .. } = &self.object;
        let start = async || {
            let _connection = store.network.acquire_connection().await;
            store.get_bucket()?.create_multipart(key).await.map_err(|error| self.convert_error(&error))
        };
        self.id.get_or_try_init(start).await
    }

    pub async fn put_part(&self, index: usize, bytes: Vec<u8>) -> Result<()> {
        let (ObjectClient { store, key, .. }, id, len) = (&self.object, self.get_id().await?, bytes.len() as u64);
        let _connection = store.network.acquire_connection().await;
        let part = store.get_bucket()?.put_part(key, id, index, bytes.into()).await;
        self.parts.lock().insert(index, part.map_err(|error| self.convert_error(&error))?);
        self.size.fetch_add(len, Relaxed);
        Ok(())
    }

    /// Makes the object visible, in place of the `replaced` version.
    pub async fn complete(&self, replaced: Option<FileVersion>) -> Result<()> {
        let (ObjectClient { store, key, .. }, id) = (&self.object, self.get_id().await?);
        let parts = std::mem::take(&mut *self.parts.lock()).into_values().collect();
        let connection = store.network.acquire_connection().await;
        let result = store.get_bucket()?.complete_multipart(key, id, parts).await;
        drop(connection);
        // If only the response was lost, the retry fails because the upload no longer exists.
        let is_uploaded = |version: FileVersion| Some(version) != replaced && version.size == self.size.load(Relaxed);
        if let Err(error) = result
            && !self.object.request_version().await.is_ok_and(is_uploaded)
        {
            return Err(self.convert_error(&error));
        }
        self.is_completed.store(true, Relaxed);
        Ok(())
    }

    /// Discards the parts, unless the upload was completed.
    pub async fn abort(&self) {
        let ObjectClient { store, key, .. } = &self.object;
        if let (Some(id), Ok(bucket), false) = (self.id.get(), store.get_bucket(), self.is_completed.load(Relaxed)) {
            let _connection = store.network.acquire_connection().await;
            let _ = bucket.abort_multipart(key, id).await;
        }
    }

    /// Deletes the object, if the upload was completed.
    pub async fn delete(&self) -> Result<()> {
        let ObjectClient { store, key, .. } = &self.object;
        if !self.is_completed.load(Relaxed) {
            return Ok(());
        }
        let _connection = store.network.acquire_connection().await;
        store.get_bucket()?.delete(key).await.map_err(|error| self.convert_error(&error))
    }
}

/// Divides a stream of bytes into the parts of an upload.
#[derive(Debug)]
pub(crate) struct PartWriter {
    pub upload: Arc<MultipartUpload>,
    sizing: UploadSizing,
    pub buffer: Vec<u8>,
    pub part_count: usize,
    in_flight: Option<RemoteHandle<Result<()>>>,
}

impl PartWriter {
    pub fn new(upload: Arc<MultipartUpload>, sizing: UploadSizing) -> Self {
        Self { upload, sizing, buffer: Vec::new(), part_count: 0, in_flight: None }
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.len() == self.sizing.part_bytes {
                self.send_part()?;
            }
            self.buffer.reserve_exact(self.sizing.part_bytes - self.buffer.len());
            let (head, remaining) = bytes.split_at(bytes.len().min(self.sizing.part_bytes - self.buffer.len()));
            self.buffer.extend_from_slice(head);
            bytes = remaining;
        }
        Ok(())
    }

    /// Sends the last part, and waits until the store has all of them.
    pub fn finish(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.send_part()?;
        }
        self.wait_for_part()
    }

    fn send_part(&mut self) -> Result<()> {
        if self.part_count == MAX_PART_COUNT {
            let max_size = Size((self.sizing.part_bytes * MAX_PART_COUNT) as u64);
            return Err(Error::new(
                ErrorKind::Io,
                format!("an object can have at most {max_size} in this memory budget"),
            )
            .remedy("write a directory, with -o PREFIX/ and --max-file-size"));
        }
        self.wait_for_part()?;
        let (upload, network) = (self.upload.clone(), &self.upload.object.store.network);
        // An upload whose id is unknown could not be aborted.
        network.wait_uninterrupted(upload.get_id())?;
        let (index, bytes) = (self.part_count, std::mem::take(&mut self.buffer));
        self.in_flight = Some(network.spawn(async move { upload.put_part(index, bytes).await }));
        self.part_count += 1;
        if self.sizing.has_second_buffer { Ok(()) } else { self.wait_for_part() }
    }

    fn wait_for_part(&mut self) -> Result<()> {
        self.in_flight.take().map_or(Ok(()), |request| self.upload.object.store.network.wait_for(request))
    }
}

/// An output that is one object.
#[derive(Debug)]
pub(crate) struct RemoteOutput {
    upload: Arc<MultipartUpload>,
    writer: Mutex<PartWriter>,
    target: OutputTarget,
    replaced: Option<FileVersion>,
    _reservation: Reservation,
    _cleanup: PendingCleanup,
}

impl RemoteOutput {
    /// Starts the upload, so that a wrong bucket or a missing permission is reported before the job does any work.
    pub fn create(
        path: &std::path::Path,
        object: ObjectClient,
        sizing: UploadSizing,
        reservation: Reservation,
    ) -> Result<Self> {
        let upload = Arc::new(MultipartUpload::new(object));
        let store = &upload.object.store;
        let (id, existing) =
            store.network.wait_uninterrupted(futures::future::join(upload.get_id(), upload.object.request_version()));
        id?;
        let replaced = existing.as_ref().ok().copied();
        let output = Self {
            writer: Mutex::new(PartWriter::new(upload.clone(), sizing)),
            target: OutputTarget {
                path: Some(path.to_owned()),
                replaced_file_id: replaced.map(|version| version.id),
                is_staged: true,
            },
            upload: upload.clone(),
            replaced,
            _reservation: reservation,
            _cleanup: PendingCleanup::register(),
        };
        match existing {
            // Credentials that may write need not be allowed to read.
            Ok(_) | Err(object_store::Error::NotFound { .. } | object_store::Error::PermissionDenied { .. }) => {
                Ok(output)
            }
            Err(error) => Err(upload.convert_error(&error)),
        }
    }
}

impl WritableFile for RemoteOutput {
    fn target(&self) -> &OutputTarget {
        &self.target
    }

    fn append(&self, bytes: &[u8], _cancellation: &CancellationToken) -> io::Result<()> {
        Ok(self.writer.lock().append(bytes)?)
    }

    fn sync(&self) -> io::Result<()> {
        Ok(self.writer.lock().finish()?)
    }

    fn commit(&self) -> io::Result<()> {
        Ok(self.upload.object.store.network.wait_uninterrupted(self.upload.complete(self.replaced))?)
    }

    fn abort(&self) -> io::Result<()> {
        Ok(self.upload.object.store.network.wait_uninterrupted(self.upload.delete())?)
    }
}

impl Drop for RemoteOutput {
    fn drop(&mut self) {
        self.writer.get_mut().in_flight = None;
        let abort = async { tokio::time::timeout(ABORT_TIMEOUT, self.upload.abort()).await };
        let _ = self.upload.object.store.network.wait_uninterrupted(abort);
    }
}
