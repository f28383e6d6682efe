//! The client of one bucket or host, and the requests that read one object from it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryStreamExt;
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use spilljoin_common::{Error, ErrorKind, Result};
use spilljoin_storage::{FileId, FileVersion, Location, Service, create_changed_error};
use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use crate::config::{Bucket, StoreConfig};
use crate::connector::SharedClient;
use crate::errors::ErrorContext;
use crate::network::Network;

pub(crate) struct Store {
    pub client: StoreClient,
    pub errors: ErrorContext,
    pub network: Arc<Network>,
    /// Identifies the bucket among those with the same name at other endpoints.
    id: u64,
}

pub(crate) enum StoreClient {
    Bucket(Arc<dyn Bucket>),
    Http(SharedClient, RetryConfig),
}

/// The client's own `Debug` form may contain credentials.
impl fmt::Debug for Store {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Store").field(&self.errors.service).finish()
    }
}

impl Store {
    pub fn new(config: &StoreConfig<'_>) -> Result<Self> {
        let client = match config.location.service {
            Service::Http => StoreClient::Http(config.build_http_client()?, config.create_retry_config()?),
            _ => StoreClient::Bucket(config.build_bucket()?),
        };
        let endpoints = config.options.iter().filter(|option| option.key.to_lowercase().contains("endpoint"));
        let endpoint = endpoints.map(|option| &*option.value).next_back().unwrap_or_default();
        let id =
            xxh3_128(format!("{:?} {} {endpoint}", config.location.service, config.location.authority()).as_bytes());
        Ok(Self {
            client,
            errors: config.create_error_context(),
            network: config.connector.network.clone(),
            id: id as u64,
        })
    }

    pub fn get_bucket(&self) -> Result<&dyn Bucket> {
        match &self.client {
            StoreClient::Bucket(bucket) => Ok(&**bucket),
            StoreClient::Http(..) => Err(Error::usage("an HTTP URL can only be read, and names one file")
                .remedy("use a local path, or an s3://, gs:// or az:// URL")),
        }
    }

    /// Returns the version of the object that `meta` describes. Its revision is the hash of its entity tag, which
    /// listings and responses quote differently.
    pub fn get_version(&self, key: &str, meta: &ObjectMeta) -> FileVersion {
        let revision = match &meta.e_tag {
            Some(tag) => xxh3_128(tag.trim_start_matches("W/").trim_matches('"').as_bytes()) as i128,
            None => meta.last_modified.timestamp().into(),
        };
        FileVersion { id: self.get_file_id(key), size: meta.size, revision }
    }

    pub fn get_file_id(&self, key: &str) -> FileId {
        FileId(self.id, xxh3_128(key.as_bytes()) as u64)
    }
}

/// Returns the key of the object or the prefix at `location`.
pub(crate) fn parse_key(location: Location<'_>) -> Result<Key> {
    Key::parse(location.key).map_err(|_| {
        Error::usage("an object's name cannot have an empty path segment, one of only dots, or a control character")
            .remedy("check the path")
    })
}

/// Returns the HTTP URL at `location`, without its user information.
pub(crate) fn parse_http_url(location: Location<'_>) -> Result<Url> {
    let mut url = Url::parse(&format!("{}/{}", location.root, location.key))
        .map_err(|error| Error::usage(format!("this is not a valid URL: {error}")))?;
    let _ = (url.set_username(""), url.set_password(None), url.set_fragment(None));
    Ok(url)
}

/// The address of one object.
#[derive(Clone)]
pub(crate) struct ObjectClient {
    pub store: Arc<Store>,
    client: Arc<dyn ObjectStore>,
    pub key: Key,
}

impl fmt::Debug for ObjectClient {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("ObjectClient").field(&self.key).finish()
    }
}

impl ObjectClient {
    pub fn new(store: Arc<Store>, location: Location<'_>) -> Result<Self> {
        let (client, key): (Arc<dyn ObjectStore>, _) = match &store.client {
            StoreClient::Bucket(bucket) => (bucket.clone(), parse_key(location)?),
            // The whole URL is the base of the store, which keeps its encoding and its query.
            StoreClient::Http(client, retry_config) => {
                let builder = HttpBuilder::new().with_url(parse_http_url(location)?).with_retry(retry_config.clone());
                let built = builder.with_http_connector(client.clone()).build();
                (Arc::new(built.map_err(|error| store.errors.convert_error("open it", &error))?), Key::default())
            }
        };
        Ok(Self { store, client, key })
    }

    pub fn get_version(&self, meta: &ObjectMeta) -> FileVersion {
        self.store.get_version(self.key.as_ref(), meta)
    }

    pub async fn request_version(&self) -> object_store::Result<FileVersion> {
        let _connection = self.store.network.acquire_connection().await;
        Ok(self.get_version(&self.client.head(&self.key).await?))
    }

    /// Starts a request for the part of `range` that lies within the object. The caller holds a connection permit.
    pub async fn request_range(&self, range: Range<u64>) -> object_store::Result<GetResult> {
        self.client.get_opts(&self.key, GetOptions::default().with_range(Some(range))).await
    }

    /// Fills `buffers` from `range` of the object, which must still have `version`.
    pub async fn fetch_range<'b>(
        &self,
        version: FileVersion,
        range: Range<u64>,
        buffers: impl Iterator<Item = &'b mut [u8]>,
    ) -> Result<()> {
        let _connection = self.store.network.acquire_connection().await;
        let result = match self.request_range(range).await {
            Ok(response) if version.is_superseded_by(self.get_version(&response.meta)) => {
                return Err(create_changed_error());
            }
            Ok(response) => self.receive_body(response, buffers).await,
            Err(error) => Err(self.store.errors.convert_error("read it", &error)),
        };
        let Err(error) = result else { return Ok(()) };
        // A replaced object also shows as a range beyond its end, or as a body that cannot be resumed.
        match self.client.head(&self.key).await {
            Ok(meta) if version.is_superseded_by(self.get_version(&meta)) => Err(create_changed_error()),
            _ => Err(error),
        }
    }

    /// Copies the body of `response` to `buffers`, which have at least its length in total.
    pub async fn receive_body<'b>(
        &self,
        response: GetResult,
        mut buffers: impl Iterator<Item = &'b mut [u8]>,
    ) -> Result<()> {
        let create_length_error = || {
            Error::new(ErrorKind::Io, "cannot read it: a response has another length than its Content-Range")
                .remedy("run the job again")
        };
        let mut missing_bytes = response.range.end - response.range.start;
        let (mut body, mut buffer): (_, &mut [u8]) = (response.into_stream(), &mut []);
        while let Some(chunk) =
            body.try_next().await.map_err(|error| self.store.errors.convert_error("read it", &error))?
        {
            self.store.network.received_bytes.fetch_add(chunk.len() as u64, Relaxed);
            missing_bytes = missing_bytes.checked_sub(chunk.len() as u64).ok_or_else(create_length_error)?;
            let mut chunk = &chunk[..];
            while !chunk.is_empty() {
                if buffer.is_empty() {
                    buffer = buffers.next().ok_or_else(create_length_error)?;
                }
                let len = chunk.len().min(buffer.len());
                let (filled, remaining) = std::mem::take(&mut buffer).split_at_mut(len);
                filled.copy_from_slice(&chunk[..len]);
                (buffer, chunk) = (remaining, &chunk[len..]);
            }
        }
        if missing_bytes > 0 { Err(create_length_error()) } else { Ok(()) }
    }
}
