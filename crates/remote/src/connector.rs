//! The HTTP transport under object_store: it counts requests, and refuses metadata services unless they are allowed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use http::HeaderValue;
use http::header::AUTHORIZATION;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

use crate::network::Network;

const METADATA_HOSTS: [&str; 3] = ["metadata.google.internal", "metadata", "fd00:ec2::254"];

#[derive(Clone, Debug)]
pub(crate) struct Connector {
    pub network: Arc<Network>,
    pub allows_metadata_service: bool,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(GuardedService { connector: self.clone(), inner }))
    }
}

#[derive(Debug)]
struct GuardedService {
    connector: Connector,
    inner: HttpClient,
}

#[async_trait]
impl HttpService for GuardedService {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Connector { network, allows_metadata_service } = &self.connector;
        if !allows_metadata_service && request.uri().host().is_some_and(is_metadata_host) {
            let cause = std::io::Error::other("only --credentials instance may contact a metadata service");
            return Err(HttpError::new(HttpErrorKind::InvalidRequest, cause));
        }
        network.request_count.fetch_add(1, Relaxed);
        self.inner.execute(request).await
    }
}

fn is_metadata_host(host: &str) -> bool {
    let host = host.trim_matches(['[', ']', '.']);
    let is_link_local =
        matches!(host.parse().map(|ip: IpAddr| ip.to_canonical()), Ok(IpAddr::V4(ip)) if ip.is_link_local());
    is_link_local || METADATA_HOSTS.iter().any(|name| host.eq_ignore_ascii_case(name))
}

/// A client that the stores of all URLs of one host share, with that host's `Authorization` header.
#[derive(Clone, Debug)]
pub(crate) struct SharedClient {
    pub inner: HttpClient,
    pub authorization: Option<HeaderValue>,
}

#[async_trait]
impl HttpService for SharedClient {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        self.inner.execute(request).await
    }
}

impl HttpConnector for SharedClient {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::is_metadata_host;

    #[test]
    fn metadata_hosts_are_recognized_by_name_and_address() {
        for host in ["169.254.169.254", "169.254.170.2", "[fd00:ec2::254]", "Metadata.Google.Internal."] {
            assert!(is_metadata_host(host), "{host}");
        }
        assert!(!is_metadata_host("127.0.0.1") && !is_metadata_host("metadata.example.com"));
    }
}
