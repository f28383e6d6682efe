//! The settings of Google Cloud Storage: the environment's, then the storage options.

use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use spilljoin_common::Result;

use super::{Bucket, StoreConfig, get_variable, is_plain_http, list_variables, parse_keys};

/// The file, below the home directory, that `gcloud auth application-default login` writes.
const DEFAULT_CREDENTIALS_PATH: &str = ".config/gcloud/application_default_credentials.json";

pub(super) fn build_bucket(config: &StoreConfig<'_>) -> Result<Arc<dyn Bucket>> {
    let emulator = get_variable("STORAGE_EMULATOR_HOST").map(|url| ("base_url".to_owned(), url));
    let settings = parse_keys(emulator.into_iter().chain(list_variables("GOOGLE_")).chain(config.list_options()));
    let has_default_credentials =
        get_variable("HOME").is_some_and(|home| std::path::Path::new(&home).join(DEFAULT_CREDENTIALS_PATH).exists());
    let is_credential = |(key, _): &(Key, String)| {
        matches!(key, Key::ServiceAccount | Key::ServiceAccountKey | Key::ApplicationCredentials | Key::BearerToken)
    };
    let has_credentials = has_default_credentials || settings.iter().any(is_credential);
    let defaults = GoogleCloudStorageBuilder::new().with_client_options(config.create_client_options());
    let mut builder = settings.into_iter().fold(defaults, |builder, (key, value)| builder.with_config(key, value));
    let is_anonymous = config.check_credentials(
        has_credentials,
        builder.get_config_value(&Key::SkipSignature),
        "set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login",
    )?;
    if is_plain_http(builder.get_config_value(&Key::BaseUrl)) {
        builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
    }
    let builder = builder
        .with_bucket_name(config.location.authority())
        .with_skip_signature(is_anonymous)
        .with_retry(config.create_retry_config()?)
        .with_http_connector(config.connector.clone());
    Ok(Arc::new(builder.build().map_err(|error| config.convert_error(&error))?))
}
