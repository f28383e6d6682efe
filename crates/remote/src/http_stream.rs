//! An HTTP response that is read once, like a pipe, because its server does not serve ranges.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, io};

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::client::{HttpError, HttpRequestBody, HttpService};
use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, Error, Result};
use spilljoin_storage::{FileVersion, Location, ReadableFile};

use crate::store::{Store, StoreClient, parse_http_url};

pub(crate) struct HttpStream {
    store: Arc<Store>,
    /// The body, and the unread part of its last chunk.
    body: Mutex<(BoxStream<'static, Result<Bytes, HttpError>>, Bytes)>,
}

impl HttpStream {
    pub fn open(store: Arc<Store>, location: Location<'_>) -> Result<Self> {
        let StoreClient::Http(client, _) = &store.client else {
            return Err(Error::internal("an object of a bucket was opened as a stream"));
        };
        let request = http::Request::get(parse_http_url(location)?.as_str()).body(HttpRequestBody::empty());
        let request = request.map_err(|error| store.errors.convert_error("open it", &error))?;
        let send = async { client.call(request).await.map_err(|error| store.errors.convert_error("open it", &error)) };
        let response = store.network.wait_for(send)?;
        if response.status() != http::StatusCode::OK {
            return Err(store.errors.create_status_error("open it", response.status(), None));
        }
        Ok(Self { store, body: Mutex::new((response.into_body().bytes_stream(), Bytes::new())) })
    }
}

impl ReadableFile for HttpStream {
    fn version(&self) -> Option<FileVersion> {
        None
    }

    fn read_exact_at(&self, _buffer: &mut [u8], _offset: u64) -> io::Result<()> {
        Err(io::ErrorKind::NotSeekable.into())
    }

    fn read_sequential(&self, buffer: &mut [u8], _cancellation: &CancellationToken) -> io::Result<usize> {
        let ((body, chunk), Store { network, errors, .. }) = (&mut *self.body.lock(), &*self.store);
        while chunk.is_empty() {
            let receive = async { body.try_next().await.map_err(|error| errors.convert_error("read it", &error)) };
            let Some(next_chunk) = network.wait_for(receive)? else { return Ok(0) };
            network.received_bytes.fetch_add(next_chunk.len() as u64, Relaxed);
            *chunk = next_chunk;
        }
        let len = buffer.len().min(chunk.len());
        chunk.copy_to_slice(&mut buffer[..len]);
        Ok(len)
    }
}

impl fmt::Debug for HttpStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("HttpStream")
    }
}
