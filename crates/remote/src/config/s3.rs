//! The settings of S3 and compatible stores: those of the profile, then the environment's, then the storage options.

use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use spilljoin_common::Result;
use spilljoin_storage::Credentials;

use super::aws_profile::Profile;
use super::{Bucket, StoreConfig, get_variable, is_plain_http, list_variables, parse_keys};

type Settings = Vec<(Key, String)>;

fn is_credential(key: &Key) -> bool {
    matches!(key, Key::AccessKeyId | Key::SecretAccessKey | Key::Token | Key::WebIdentityTokenFile | Key::RoleArn)
}

fn has_credentials(settings: &Settings) -> bool {
    let has_key = |expected: Key| settings.iter().any(|(key, _)| *key == expected);
    has_key(Key::AccessKeyId)
        || has_key(Key::SecretAccessKey)
        || (has_key(Key::WebIdentityTokenFile) && has_key(Key::RoleArn))
}

pub(super) fn build_bucket(config: &StoreConfig<'_>) -> Result<Arc<dyn Bucket>> {
    let bucket = config.location.authority();
    let chosen_profile = config.get_option("profile");
    let profile = Profile::read(chosen_profile.clone().or_else(|| get_variable("AWS_PROFILE")))?;
    let mut variables: Settings = parse_keys(list_variables("AWS_"));
    variables.retain(|(key, _)| chosen_profile.is_none() || !is_credential(key));
    variables.sort_by_key(|(key, _)| *key != Key::DefaultRegion);
    let mut layers = [parse_keys(profile.list_settings()), variables, parse_keys(config.list_options())];

    // All credentials come from one layer: a session token does not go with the keys of another.
    let credential_layer = layers.iter().rposition(has_credentials);
    if config.credentials != Credentials::Anonymous && credential_layer.is_none_or(|layer| layer == 0) {
        profile.check_credential_source()?;
    }
    let mut builder = AmazonS3Builder::new().with_client_options(config.create_client_options());
    for (index, layer) in layers.iter_mut().enumerate() {
        layer.retain(|(key, _)| !is_credential(key) || credential_layer == Some(index));
        layer.sort_by_key(|(key, _)| *key == Key::S3Endpoint);
        for (key, value) in layer.drain(..) {
            let key = match key {
                Key::S3Endpoint => Key::Endpoint,
                Key::DefaultRegion => Key::Region,
                key => key,
            };
            builder = builder.with_config(key, value);
        }
    }
    let is_anonymous = config.check_credentials(
        credential_layer.is_some(),
        builder.get_config_value(&Key::SkipSignature),
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    )?;
    if is_plain_http(builder.get_config_value(&Key::Endpoint)) {
        // Only the exchange of a web identity token would still use TLS.
        let needs_certificates = builder.get_config_value(&Key::WebIdentityTokenFile).is_some();
        let key = Key::Client(ClientConfigKey::NoSystemCertificates);
        builder = builder.with_allow_http(true).with_config(key, (!needs_certificates).to_string());
    }
    let builder = builder
        .with_bucket_name(bucket)
        .with_skip_signature(is_anonymous)
        .with_retry(config.create_retry_config()?)
        .with_http_connector(config.connector.clone());
    Ok(Arc::new(builder.build().map_err(|error| config.convert_error(&error))?))
}
