//! Builds the client of a bucket or a host from the environment and the storage options. It opens no socket.
//!
//! Without credentials, object_store would ask the cloud's metadata service for some. Each service therefore checks
//! that it has credentials, unless they are anonymous or that service is allowed.

mod aws_profile;
mod azure;
mod gcs;
mod s3;

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::client::HttpConnector;
use object_store::gcp::GoogleConfigKey;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::{Credentials, Location, Service, StorageOption};

use crate::connector::{Connector, SharedClient};
use crate::errors::ErrorContext;

const DEFAULT_RETRY_COUNT: usize = 6;
/// How long a connection may be idle. It includes the time to send a request's body, so uploads get more.
const READ_TIMEOUT: Duration = Duration::from_secs(20);
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);
/// The options that object_store does not have.
const SPILLJOIN_OPTION_KEYS: [&str; 3] = ["max_retries", "profile", "connection_string"];
/// The value of an option or a variable whose name has one of these words is kept out of messages.
const SECRET_WORDS: [&str; 6] = ["key", "secret", "token", "password", "connection_string", "proxy_url"];
const MIN_SECRET_LEN: usize = 6;

/// A bucket or a container.
pub(crate) trait Bucket: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Bucket for T {}

/// The settings from which a client is built.
pub(crate) struct StoreConfig<'a> {
    pub location: Location<'a>,
    /// Of two options with one key, the later applies.
    pub options: &'a [StorageOption],
    pub credentials: Credentials,
    pub is_for_uploads: bool,
    pub connector: Connector,
}

fn get_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the lower-case name and the value of each non-empty environment variable that starts with `prefix`.
fn list_variables(prefix: &str) -> impl Iterator<Item = (String, String)> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(move |name| name.starts_with(prefix))
        .filter_map(|name| Some((name.to_lowercase(), get_variable(&name)?)))
}

/// Returns those of `settings` whose names parse as a `Key`.
fn parse_keys<Key: FromStr>(settings: impl Iterator<Item = (String, String)>) -> Vec<(Key, String)> {
    settings.filter_map(|(name, value)| Some((name.parse().ok()?, value))).collect()
}

/// Rejects an option that no service has. One job may use several services, so each ignores the options of the others.
pub(crate) fn check_option_keys(options: &[StorageOption]) -> Result<()> {
    let is_known = |key: &str| {
        SPILLJOIN_OPTION_KEYS.contains(&key)
            || AmazonS3ConfigKey::from_str(key).is_ok()
            || AzureConfigKey::from_str(key).is_ok()
            || GoogleConfigKey::from_str(key).is_ok()
    };
    let Some(index) = options.iter().position(|option| !is_known(&option.key.to_lowercase())) else { return Ok(()) };
    // A base64 secret that was given without a name would be the key.
    let key = &options[index].key;
    let is_name = key.bytes().all(|byte| byte.is_ascii_lowercase() || b"_.-3".contains(&byte));
    let name = if is_name { format!("'{}'", format_for_message(key)) } else { format!("number {}", index + 1) };
    Err(Error::usage(format!("storage option {name} has an unknown key"))
        .remedy("the usual keys are endpoint, region, access_key_id, secret_access_key, profile and account_name"))
}

impl StoreConfig<'_> {
    pub fn build_bucket(&self) -> Result<Arc<dyn Bucket>> {
        match self.location.service {
            Service::S3 => s3::build_bucket(self),
            Service::Gcs => gcs::build_bucket(self),
            Service::Azure => azure::build_bucket(self),
            Service::Http => Err(Error::internal("an HTTP host has no bucket")),
        }
    }

    /// Builds the client of an HTTP host, with basic authentication if the URL has a user.
    pub fn build_http_client(&self) -> Result<SharedClient> {
        let defaults = self.create_client_options().with_allow_http(true);
        let settings = parse_keys(self.list_options()).into_iter();
        let options = settings.fold(defaults, |options, (key, value)| options.with_config(key, value));
        let authorization = self.location.authority().rsplit_once('@').and_then(|(user, _)| {
            let encoded = BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(user)));
            HeaderValue::try_from(format!("Basic {encoded}")).ok()
        });
        let inner = self.connector.connect(&options).map_err(|error| self.convert_error(&error))?;
        Ok(SharedClient { inner, authorization })
    }

    pub fn create_retry_config(&self) -> Result<RetryConfig> {
        let max_retries = self.get_option("max_retries").map_or(Ok(DEFAULT_RETRY_COUNT), |text| text.parse());
        let max_retries = max_retries.map_err(|_| Error::usage("the storage option max_retries takes a number"))?;
        Ok(RetryConfig { max_retries, ..RetryConfig::default() })
    }

    pub fn create_error_context(&self) -> ErrorContext {
        let variables = ["AWS_", "AZURE_", "GOOGLE_"].into_iter().flat_map(list_variables);
        let is_secret = |(name, value): &(String, String)| {
            value.len() >= MIN_SECRET_LEN && SECRET_WORDS.iter().any(|word| name.contains(word))
        };
        let secrets = variables.chain(self.list_options()).filter(is_secret).map(|(_, value)| value).collect();
        ErrorContext { service: self.location.service, secrets }
    }

    fn create_client_options(&self) -> ClientOptions {
        ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(if self.is_for_uploads { UPLOAD_TIMEOUT } else { READ_TIMEOUT })
            .with_pool_max_idle_per_host(self.connector.network.connection_count)
    }

    fn list_options(&self) -> impl Iterator<Item = (String, String)> {
        self.options.iter().map(|option| (option.key.to_lowercase(), option.value.clone()))
    }

    fn get_option(&self, name: &str) -> Option<String> {
        self.list_options().filter(|(key, _)| key == name).last().map(|(_, value)| value)
    }

    fn convert_error(&self, error: &object_store::Error) -> Error {
        let cause = self.create_error_context().describe_root_cause(error);
        Error::usage(format!("the store's settings are invalid: {cause}"))
            .remedy("check the storage options and the cloud's environment variables")
    }

    /// Returns whether requests are unsigned. Fails if they would need a metadata service that is not allowed.
    /// `usual_source` says how credentials are given.
    fn check_credentials(
        &self,
        has_credentials: bool,
        skips_signature: Option<String>,
        usual_source: &str,
    ) -> Result<bool> {
        let is_anonymous = self.credentials == Credentials::Anonymous || is_true(skips_signature);
        if has_credentials || is_anonymous || self.credentials == Credentials::Instance {
            return Ok(is_anonymous);
        }
        Err(Error::usage("there are no credentials for this store").remedy(format!(
            "{usual_source}; or pass --credentials anonymous for public data, or --credentials instance to use the \
             role of this machine"
        )))
    }
}

fn is_true(value: Option<String>) -> bool {
    value.is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "on" | "yes" | "y"))
}

/// Returns whether the user chose an `endpoint` without TLS.
fn is_plain_http(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.to_lowercase().starts_with("http://"))
}
