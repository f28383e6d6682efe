//! An output directory on an object store, which has no rename. Its files are multipart uploads that stay pending, and
//! so invisible, until the commit completes them all.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::future::RemoteHandle;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, Error, ErrorKind, KIB, MIB, MemoryPool, Reservation, Result};
use spilljoin_storage::{
    DirectoryEntry, Location, OutputTarget, PendingCleanup, SUCCESS_FILE_NAME, WritableDirectory, WritableFile,
};
use tokio::sync::Semaphore;

use crate::store::{ObjectClient, Store, parse_key};
use crate::upload::{ABORT_TIMEOUT, MultipartUpload, PartWriter, UploadSizing};

/// A file of up to this size is sent in the background, so that thousands of partitions do not wait for each other.
const MAX_SMALL_FILE_BYTES: usize = 256 * KIB;
/// The total size of such files that are not yet sent, each counted with [`REQUEST_BYTES`].
const SMALL_FILE_BUFFER_BYTES: usize = 2 * MIB;
const REQUEST_BYTES: usize = 16 * KIB;
/// The state of one pending upload, excluding its key.
const UPLOAD_BYTES: usize = 768;
const PURPOSE: &str = "the pending uploads";

#[derive(Debug)]
pub(crate) struct RemoteDirectory(Arc<DirectoryState>);

#[derive(Debug)]
struct DirectoryState {
    store: Arc<Store>,
    /// The URL, which ends with a slash.
    url: String,
    sizing: UploadSizing,
    /// The uploads that are neither committed nor aborted.
    uploads: Mutex<(Vec<Arc<MultipartUpload>>, Reservation)>,
    small_file_bytes: Arc<Semaphore>,
    small_file_requests: Mutex<Vec<RemoteHandle<Result<()>>>>,
    _cleanup: PendingCleanup,
}

impl RemoteDirectory {
    pub fn create(path: &Path, store: Arc<Store>, sizing: UploadSizing, memory_pool: &MemoryPool) -> Result<Self> {
        let reservation = memory_pool.reserve(SMALL_FILE_BUFFER_BYTES, PURPOSE)?;
        Ok(Self(Arc::new(DirectoryState {
            store,
            url: path.join("").display().to_string(),
            sizing,
            uploads: Mutex::new((Vec::new(), reservation)),
            small_file_bytes: Arc::new(Semaphore::new(SMALL_FILE_BUFFER_BYTES)),
            small_file_requests: Mutex::default(),
            _cleanup: PendingCleanup::register(),
        })))
    }
}

fn parse_location(path: &Path) -> Result<Location<'_>> {
    Location::parse(path).ok_or_else(|| Error::internal("a file of a remote directory has no URL"))
}

impl DirectoryState {
    fn create_client(&self, relative_path: &Path) -> Result<ObjectClient> {
        ObjectClient::new(self.store.clone(), parse_location(&Path::new(&self.url).join(relative_path))?)
    }

    /// Runs `request` for all `items`, several at a time, and returns the first error once all have finished.
    async fn run_requests<T>(&self, items: &[T], request: impl AsyncFn(&T) -> Result<()>) -> Result<()> {
        let results =
            stream::iter(items).map(|item| request(item)).buffer_unordered(self.store.network.connection_count);
        results.fold(Ok(()), async |first: Result<()>, next| first.and(next)).await
    }

    async fn delete_object(&self, key: &Key) -> Result<()> {
        let _connection = self.store.network.acquire_connection().await;
        match self.store.get_bucket()?.delete(key).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.store.errors.convert_error("remove the earlier result", &error)),
        }
    }

    async fn put_marker(&self, key: &Key) -> Result<()> {
        let result = self.store.get_bucket()?.put(key, PutPayload::new()).await;
        result.map(drop).map_err(|error| self.store.errors.convert_error("commit it", &error))
    }

    /// The earlier marker is deleted first and the new one written last, so that a mixture of two results never has one.
    async fn commit(&self, mut obsolete_keys: Vec<Key>) -> Result<()> {
        let (marker, uploads) = (self.create_client(Path::new(SUCCESS_FILE_NAME))?.key, self.uploads.lock().0.clone());
        let had_marker = obsolete_keys.extract_if(.., |key| *key == marker).count() > 0;
        let publish = async {
            if had_marker {
                self.delete_object(&marker).await?;
            }
            self.run_requests(&uploads, async |upload| upload.complete(None).await).await?;
            if obsolete_keys.is_empty() { self.put_marker(&marker).await } else { Ok(()) }
        };
        if let Err(error) = publish.await {
            let is_restored = self.run_requests(&uploads, async |upload| upload.delete().await).await.is_ok();
            let _ = if had_marker && is_restored {
                self.put_marker(&marker).await
            } else {
                self.delete_object(&marker).await
            };
            return Err(error);
        }
        self.uploads.lock().0.clear();
        if obsolete_keys.is_empty() {
            return Ok(());
        }
        let replace = async {
            self.run_requests(&obsolete_keys, async |key| self.delete_object(key).await).await?;
            self.put_marker(&marker).await
        };
        replace.await.map_err(|error| {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            Error::new(ErrorKind::Io, format!("{cause}; the new files are in place, but earlier ones may remain and {SUCCESS_FILE_NAME} is missing"))
                .remedy("run the job again with --overwrite")
        })
    }
}

impl WritableDirectory for RemoteDirectory {
    fn create_file(&self, relative_path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let upload = Arc::new(MultipartUpload::new(self.0.create_client(relative_path)?));
        let (uploads, reservation) = &mut *self.0.uploads.lock();
        reservation.grow_to(reservation.bytes() + UPLOAD_BYTES + upload.object.key.as_ref().len(), PURPOSE)?;
        uploads.push(upload.clone());
        Ok(Box::new(PartFile {
            directory: self.0.clone(),
            writer: Mutex::new(PartWriter::new(upload, self.0.sizing)),
            target: OutputTarget { path: None, replaced_file_id: None, is_staged: true },
        }))
    }

    fn sync(&self) -> io::Result<()> {
        let requests = std::mem::take(&mut *self.0.small_file_requests.lock());
        let results =
            self.0.store.network.wait_uninterrupted(stream::iter(requests).then(|request| request).collect::<Vec<_>>());
        Ok(results.into_iter().collect::<Result<()>>()?)
    }

    fn commit(&self, obsolete_entries: &[DirectoryEntry]) -> io::Result<()> {
        let files = obsolete_entries.iter().filter(|entry| !entry.is_directory);
        let obsolete_keys = files.map(|entry| parse_key(parse_location(&entry.path)?)).collect::<Result<_>>()?;
        Ok(self.0.store.network.wait_uninterrupted(self.0.commit(obsolete_keys))?)
    }
}

impl Drop for RemoteDirectory {
    fn drop(&mut self) {
        let requests = std::mem::take(&mut *self.0.small_file_requests.lock());
        let (uploads, network) = (std::mem::take(&mut self.0.uploads.lock().0), &self.0.store.network);
        network.wait_uninterrupted(async {
            // A request in progress may be starting an upload, whose id is needed to abort it.
            let _ = tokio::time::timeout(ABORT_TIMEOUT, futures::future::join_all(requests)).await;
            let abort = async |upload: &Arc<MultipartUpload>| tokio::time::timeout(ABORT_TIMEOUT, upload.abort()).await;
            let _ = stream::iter(&uploads).map(Ok).try_for_each_concurrent(network.connection_count, abort).await;
        });
    }
}

#[derive(Debug)]
struct PartFile {
    directory: Arc<DirectoryState>,
    writer: Mutex<PartWriter>,
    target: OutputTarget,
}

impl WritableFile for PartFile {
    fn target(&self) -> &OutputTarget {
        &self.target
    }

    fn append(&self, bytes: &[u8], _cancellation: &CancellationToken) -> io::Result<()> {
        Ok(self.writer.lock().append(bytes)?)
    }

    fn sync(&self) -> io::Result<()> {
        let (mut writer, DirectoryState { store, small_file_bytes, small_file_requests, .. }) =
            (self.writer.lock(), &*self.directory);
        if writer.part_count > 0 || writer.buffer.len() > MAX_SMALL_FILE_BYTES {
            return Ok(writer.finish()?);
        }
        let acquire = small_file_bytes.clone().acquire_many_owned((writer.buffer.len() + REQUEST_BYTES) as u32);
        let permit = store.network.wait_for(async { acquire.await.map_err(Error::wrap_internal) })?;
        let (upload, bytes) = (writer.upload.clone(), std::mem::take(&mut writer.buffer).as_slice().to_vec());
        let request = store.network.spawn(async move {
            let _permit = permit;
            if bytes.is_empty() { upload.get_id().await.map(drop) } else { upload.put_part(0, bytes).await }
        });
        // Finished requests are removed, and the first failure ends the job.
        let (mut requests, mut result) = (small_file_requests.lock(), Ok(()));
        requests.retain_mut(|request| {
            futures::FutureExt::now_or_never(request).map(|next| result = result.clone().and(next)).is_none()
        });
        requests.push(request);
        Ok(result?)
    }

    fn commit(&self) -> io::Result<()> {
        Err(Error::internal("a part file is committed by its directory").into())
    }

    fn abort(&self) -> io::Result<()> {
        Err(Error::internal("a part file is aborted by its directory").into())
    }
}
