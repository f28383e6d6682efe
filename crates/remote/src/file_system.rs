//! The file system that sends URLs to their stores, and all other paths to the local one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use http::StatusCode;
use object_store::list::PaginatedListOptions;
use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, Error, MemoryPool, Result};
use spilljoin_storage::{
    Credentials, DirectoryEntry, EntryFilter, FileStatus, FileSystem, FileVersion, HEAD_BYTES, LocalFileSystem,
    Location, NetworkTraffic, ReadableFile, Service, StorageOption, WritableDirectory, WritableFile, format_location,
    is_url,
};

use crate::block_cache::BlockCache;
use crate::config::{StoreConfig, check_option_keys};
use crate::connector::Connector;
use crate::directory::RemoteDirectory;
use crate::errors::get_status_code;
use crate::http_stream::HttpStream;
use crate::listing::{Listing, get_prefix, request_page};
use crate::network::NetworkThread;
use crate::object::RemoteObject;
use crate::store::{ObjectClient, Store};
use crate::upload::{RemoteOutput, UploadSizing};

/// The number of lookups that are remembered. A path is looked up several times in a row, and then no more.
const MAX_LOOKUP_COUNT: usize = 64;

/// The file system of a job. It starts no thread and reserves no memory until a URL is used.
pub struct RoutingFileSystem {
    options: Vec<StorageOption>,
    credentials: Credentials,
    /// By scheme and authority, and by whether the store is for uploads.
    stores: Mutex<HashMap<(String, bool), Arc<Store>>>,
    lookups: Mutex<HashMap<PathBuf, Lookup>>,
    resources: Arc<Resources>,
}

/// What the file systems of all inputs of a job share.
struct Resources {
    memory_pool: MemoryPool,
    cancellation: CancellationToken,
    cache: OnceLock<Result<Arc<BlockCache>>>,
    thread: OnceLock<Result<NetworkThread>>,
    /// The first failure of [`FileSystem::get_status`], which cannot return it. Later operations do, since a directory
    /// that seemed to be absent may be the log that says which files are current.
    lookup_failure: OnceLock<Error>,
}

/// What a URL names.
#[derive(Clone)]
enum Lookup {
    Object(RemoteObject),
    Directory,
    /// An HTTP resource whose server does not serve ranges.
    Stream,
    /// Nothing, or nothing that the credentials may see.
    Absent(Error),
}

impl RoutingFileSystem {
    /// Creates a file system whose stores have `options` and `credentials`, and whose buffers are in `memory_pool`.
    pub fn new(
        options: &[StorageOption],
        credentials: Credentials,
        memory_pool: &MemoryPool,
        cancellation: &CancellationToken,
    ) -> Result<Self> {
        let resources = Resources {
            memory_pool: memory_pool.clone(),
            cancellation: cancellation.clone(),
            cache: OnceLock::new(),
            thread: OnceLock::new(),
            lookup_failure: OnceLock::new(),
        };
        Self::with_resources(options.to_vec(), credentials, Arc::new(resources))
    }

    /// Returns a file system on the same connections and buffers, in which `options` and `credentials` take precedence.
    pub fn with_overrides(&self, options: &[StorageOption], credentials: Option<Credentials>) -> Result<Self> {
        let credentials = credentials.unwrap_or(self.credentials);
        Self::with_resources([&self.options, options].concat(), credentials, self.resources.clone())
    }

    /// Returns whether [`Self::with_overrides`] would change a setting.
    pub fn is_changed_by(&self, options: &[StorageOption], credentials: Option<Credentials>) -> bool {
        (!options.is_empty() && options != self.options) || credentials.is_some_and(|other| other != self.credentials)
    }

    fn with_resources(
        options: Vec<StorageOption>,
        credentials: Credentials,
        resources: Arc<Resources>,
    ) -> Result<Self> {
        check_option_keys(&options)?;
        Ok(Self { options, credentials, stores: Mutex::default(), lookups: Mutex::default(), resources })
    }

    fn get_store(&self, location: Location<'_>, is_for_uploads: bool) -> Result<Arc<Store>> {
        let Resources { memory_pool, cancellation, thread, lookup_failure, .. } = &*self.resources;
        lookup_failure.get().cloned().map_or(Ok(()), Err)?;
        if location.authority().is_empty() {
            return Err(Error::usage("the URL names no bucket or host").remedy("write it as s3://BUCKET/PATH"));
        }
        if location.has_embedded_credentials() {
            return Err(Error::usage("the URL of an object store cannot contain credentials or a port")
                .remedy("give them in the cloud's environment variables, or with --storage-option"));
        }
        let (key, mut stores) = ((location.root.to_owned(), is_for_uploads), self.stores.lock());
        if let Some(store) = stores.get(&key) {
            return Ok(store.clone());
        }
        let thread = thread.get_or_init(|| NetworkThread::start(memory_pool, cancellation));
        let connector = Connector {
            network: thread.as_ref().map_err(Error::clone)?.network.clone(),
            allows_metadata_service: self.credentials == Credentials::Instance,
        };
        let config =
            StoreConfig { location, options: &self.options, credentials: self.credentials, is_for_uploads, connector };
        Ok(stores.entry(key).or_insert(Arc::new(Store::new(&config)?)).clone())
    }

    fn get_cache(&self) -> Result<Arc<BlockCache>> {
        self.resources.cache.get_or_init(|| BlockCache::new(&self.resources.memory_pool).map(Arc::new)).clone()
    }

    fn look_up(&self, path: &Path, location: Location<'_>) -> Result<Lookup> {
        // Paths compare without their final slash, which says that no object is meant.
        let is_prefix = location.service != Service::Http && (location.key.is_empty() || location.key.ends_with('/'));
        let cache_key = if is_prefix { path.join("..") } else { path.to_owned() };
        let store = self.get_store(location, false)?;
        if let Some(lookup) = self.lookups.lock().get(&cache_key) {
            return Ok(lookup.clone());
        }
        let lookup = match (!is_prefix).then(|| self.look_up_object(&store, location)).transpose()? {
            None => look_up_prefix(&store, location)?,
            Some(Lookup::Absent(error)) if location.service != Service::Http => match look_up_prefix(&store, location)?
            {
                Lookup::Absent(_) => Lookup::Absent(error),
                lookup => lookup,
            },
            Some(lookup) => lookup,
        };
        let mut lookups = self.lookups.lock();
        if lookups.len() == MAX_LOOKUP_COUNT {
            lookups.clear();
        }
        lookups.insert(cache_key, lookup.clone());
        Ok(lookup)
    }

    /// Requests the first bytes of the object, which also gives its version.
    fn look_up_object(&self, store: &Arc<Store>, location: Location<'_>) -> Result<Lookup> {
        let (client, cache) = (ObjectClient::new(store.clone(), location)?, self.get_cache()?);
        store.network.wait_for(async {
            let connection = store.network.acquire_connection().await;
            let error = match client.request_range(0..HEAD_BYTES).await {
                Ok(response) => {
                    let object = RemoteObject::new(client.clone(), client.get_version(&response.meta), cache.clone());
                    let len = response.range.end;
                    if let Some(mut pages) = cache.try_allocate(len)
                        && client.receive_body(response, pages.list_buffers()).await.is_ok()
                    {
                        object.add_head(len, pages);
                    }
                    return Ok(Lookup::Object(object));
                }
                Err(error) => error,
            };
            drop(connection);
            let status = get_status_code(&error);
            if location.service == Service::Http && !matches!(error, object_store::Error::NotFound { .. }) {
                let is_served = status == Some(StatusCode::RANGE_NOT_SATISFIABLE) || !is_request_failure(&error);
                return if is_served { Ok(Lookup::Stream) } else { convert_lookup_error(store, &error) };
            }
            // An empty object has no range to serve.
            if (status == Some(StatusCode::RANGE_NOT_SATISFIABLE) || !is_request_failure(&error))
                && let Ok(version @ FileVersion { size: 0, .. }) = client.request_version().await
            {
                return Ok(Lookup::Object(RemoteObject::new(client.clone(), version, cache.clone())));
            }
            convert_lookup_error(store, &error)
        })
    }

    fn open_url(&self, path: &Path, location: Location<'_>) -> io::Result<Box<dyn ReadableFile>> {
        match self.look_up(path, location)? {
            Lookup::Object(object) => Ok(Box::new(object)),
            Lookup::Stream => Ok(Box::new(HttpStream::open(self.get_store(location, false)?, location)?)),
            Lookup::Directory => Err(io::ErrorKind::IsADirectory.into()),
            Lookup::Absent(error) => Err(error.into()),
        }
    }

    fn get_upload_sizing(&self) -> UploadSizing {
        UploadSizing::for_budget(self.resources.memory_pool.limit_bytes())
    }
}

/// Returns whether `error` is a failure to get a successful response, as opposed to a response that is not understood.
fn is_request_failure(error: &object_store::Error) -> bool {
    crate::errors::find_source::<object_store::RetryError>(error).is_some()
}

fn convert_lookup_error(store: &Store, error: &object_store::Error) -> Result<Lookup> {
    let converted = store.errors.convert_error("open it", error);
    match get_status_code(error) {
        Some(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) => Ok(Lookup::Absent(converted)),
        _ => Err(converted),
    }
}

fn look_up_prefix(store: &Store, location: Location<'_>) -> Result<Lookup> {
    let (prefix, mut page_token) = (get_prefix(location)?, None);
    loop {
        let options = PaginatedListOptions { max_keys: Some(1), page_token: page_token.clone(), ..Default::default() };
        match request_page(store, &prefix, options)? {
            Ok(page) if prefix.is_empty() || !page.result.objects.is_empty() => return Ok(Lookup::Directory),
            // A page may be empty although it is not the last.
            Ok(page)
                if page.page_token.as_ref().is_some_and(|token| !token.is_empty()) && page.page_token != page_token =>
            {
                page_token = page.page_token;
            }
            Ok(_) => {
                return Ok(Lookup::Absent(Error::data("there is no object with this prefix").remedy("check the path")));
            }
            Err(error) => return convert_lookup_error(store, &error),
        }
    }
}

impl FileSystem for RoutingFileSystem {
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Location::parse(path).map_or_else(|| LocalFileSystem.open(path), |location| self.open_url(path, location))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        if is_url(path) { self.open(path) } else { LocalFileSystem.reopen(path) }
    }

    fn open_listed(&self, path: &Path, version: FileVersion) -> io::Result<Box<dyn ReadableFile>> {
        let Some(location) = Location::parse(path) else { return LocalFileSystem.open(path) };
        let client = ObjectClient::new(self.get_store(location, false)?, location)?;
        let version = FileVersion { id: client.store.get_file_id(client.key.as_ref()), ..version };
        Ok(Box::new(RemoteObject::new(client, version, self.get_cache()?)))
    }

    fn create(&self, path: &Path, cancellation: &CancellationToken) -> io::Result<Box<dyn WritableFile>> {
        let Some(location) = Location::parse(path) else { return LocalFileSystem.create(path, cancellation) };
        let (store, sizing) = (self.get_store(location, true)?, self.get_upload_sizing());
        store.get_bucket()?;
        if location.key.is_empty() || location.key.ends_with('/') {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let reservation = self.resources.memory_pool.reserve(sizing.get_memory_bytes(), "the buffers of an upload")?;
        Ok(Box::new(RemoteOutput::create(path, ObjectClient::new(store, location)?, sizing, reservation)?))
    }

    fn create_directory(
        &self,
        path: &Path,
        cancellation: &CancellationToken,
    ) -> io::Result<Box<dyn WritableDirectory>> {
        let Some(location) = Location::parse(path) else { return LocalFileSystem.create_directory(path, cancellation) };
        let store = self.get_store(location, true)?;
        store.get_bucket()?;
        Ok(Box::new(RemoteDirectory::create(path, store, self.get_upload_sizing(), &self.resources.memory_pool)?))
    }

    fn get_write_buffer_bytes(&self, path: &Path) -> usize {
        if is_url(path) { self.get_upload_sizing().get_memory_bytes() } else { 0 }
    }

    fn list<'a>(
        &'a self,
        directory: &'a Path,
        filter: EntryFilter<'a>,
    ) -> Box<dyn Iterator<Item = Result<DirectoryEntry>> + 'a> {
        let Some(location) = Location::parse(directory) else { return LocalFileSystem.list(directory, filter) };
        match self.get_store(location, false).and_then(|store| Ok((store, get_prefix(location)?))) {
            Ok((store, prefix)) => Box::new(Listing::new(store, directory, prefix, filter)),
            Err(error) => Box::new(std::iter::once(Err(error.in_file(format_location(directory))))),
        }
    }

    fn get_status(&self, path: &Path) -> Option<FileStatus> {
        let Some(location) = Location::parse(path) else { return LocalFileSystem.get_status(path) };
        match self.look_up(path, location) {
            Ok(Lookup::Object(object)) => object.version().map(FileStatus::File),
            Ok(Lookup::Directory) => Some(FileStatus::Directory),
            Ok(Lookup::Stream) => Some(FileStatus::Other),
            Ok(Lookup::Absent(_)) => None,
            Err(error) => {
                self.resources.lookup_failure.get_or_init(|| error.in_file(format_location(path)));
                None
            }
        }
    }

    fn canonicalize(&self, path: &Path) -> Option<PathBuf> {
        if is_url(path) { Some(path.to_owned()) } else { LocalFileSystem.canonicalize(path) }
    }

    fn is_alias(&self, path: &Path, root: &Path, is_target: &dyn Fn(&Path) -> bool) -> bool {
        !is_url(root) && LocalFileSystem.is_alias(path, root, is_target)
    }

    fn get_read_ahead_bytes(&self) -> usize {
        self.resources.cache.get().and_then(|cache| cache.as_ref().ok()).map_or(0, |cache| cache.get_read_ahead_bytes())
    }

    fn get_traffic(&self) -> NetworkTraffic {
        let thread = self.resources.thread.get().and_then(|thread| thread.as_ref().ok());
        thread.map_or_default(|NetworkThread { network, .. }| NetworkTraffic {
            request_count: network.request_count.load(Relaxed),
            received_bytes: network.received_bytes.load(Relaxed),
        })
    }
}

impl fmt::Debug for RoutingFileSystem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("RoutingFileSystem").field(&self.options).field(&self.credentials).finish()
    }
}
