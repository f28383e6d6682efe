//! The settings of Azure Blob Storage: the environment's, then the storage options, each with its connection string.

use std::sync::Arc;

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};
use spilljoin_common::{Error, Result};
use spilljoin_storage::Credentials;

use super::{Bucket, StoreConfig, get_variable, is_plain_http, is_true, list_variables, parse_keys};

/// The lower-case names that connection strings and the Azure CLI use, with those of object_store.
const ALIASES: [(&str, &str); 7] = [
    ("accountname", "account_name"),
    ("accountkey", "account_key"),
    ("blobendpoint", "endpoint"),
    ("sharedaccesssignature", "sas_token"),
    ("usedevelopmentstorage", "use_emulator"),
    ("azure_storage_account", "account_name"),
    ("azure_storage_key", "account_key"),
];

fn is_credential(key: &Key) -> bool {
    matches!(
        key,
        Key::AccessKey | Key::SasKey | Key::Token | Key::ClientSecret | Key::FederatedTokenFile | Key::UseAzureCli
    )
}

/// Returns the settings of `connection_string`, followed by those of `others`.
fn list_settings(
    connection_string: Option<String>,
    others: impl Iterator<Item = (String, String)>,
) -> Vec<(Key, String)> {
    let pairs = connection_string.iter().flat_map(|text| text.split(';')).filter_map(|pair| pair.split_once('='));
    let pairs = Vec::from_iter(pairs.map(|(name, value)| (name.trim().to_lowercase(), value.to_owned())));
    let get_value = |expected: &str| pairs.iter().find(|(name, _)| name == expected).map(|(_, value)| value);
    let default_endpoint = (get_value("accountname").zip(get_value("endpointsuffix")))
        .map(|(account, suffix)| ("endpoint".to_owned(), format!("https://{account}.blob.{suffix}")));
    let resolve_alias = |(name, value): (String, String)| {
        (ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name.clone(), |(_, name)| (*name).into()), value)
    };
    parse_keys(default_endpoint.into_iter().chain(pairs).chain(others).map(resolve_alias))
}

pub(super) fn build_bucket(config: &StoreConfig<'_>) -> Result<Arc<dyn Bucket>> {
    let mut variables = list_settings(get_variable("AZURE_STORAGE_CONNECTION_STRING"), list_variables("AZURE_"));
    let options = list_settings(config.get_option("connection_string"), config.list_options());
    // The credentials and the endpoint of the environment do not go with the account of another connection string.
    let has_connection_string = config.get_option("connection_string").is_some();
    let has_credential_option = options.iter().any(|(key, _)| is_credential(key));
    variables.retain(|(key, _)| {
        matches!(key, Key::Client(_)) || !(has_connection_string || (has_credential_option && is_credential(key)))
    });
    let settings = [variables, options].concat();
    let defaults = MicrosoftAzureBuilder::new().with_client_options(config.create_client_options());
    let mut builder = settings.into_iter().fold(defaults, |builder, (key, value)| builder.with_config(key, value));

    let get_value = |key: Key| builder.get_config_value(&key);
    let has_value = |key: Key| get_value(key).is_some();
    let has_principal = has_value(Key::ClientId)
        && has_value(Key::AuthorityId)
        && (has_value(Key::ClientSecret) || has_value(Key::FederatedTokenFile));
    let has_credentials = [Key::AccessKey, Key::SasKey, Key::Token].into_iter().any(has_value)
        || [Key::UseEmulator, Key::UseAzureCli].into_iter().map(get_value).any(is_true)
        || has_principal;
    let uses_managed_identity = get_value(Key::CredentialType).is_some_and(|name| name == "managed_identity");
    let is_anonymous = config.check_credentials(
        has_credentials && !uses_managed_identity,
        get_value(Key::SkipSignature),
        "set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
    )?;
    if !has_value(Key::AccountName) && !is_true(get_value(Key::UseEmulator)) && !config.location.root.contains('@') {
        return Err(Error::usage("the storage account is not named").remedy("set AZURE_STORAGE_ACCOUNT_NAME"));
    }
    if is_plain_http(get_value(Key::Endpoint)) {
        builder = builder.with_allow_http(true);
    }
    if let Some(endpoint) = get_variable("IDENTITY_ENDPOINT").filter(|_| config.credentials == Credentials::Instance) {
        builder = builder.with_msi_endpoint(endpoint);
    }
    let builder = builder
        .with_url(config.location.root)
        .with_skip_signature(is_anonymous)
        .with_retry(config.create_retry_config()?)
        .with_http_connector(config.connector.clone());
    Ok(Arc::new(builder.build().map_err(|error| config.convert_error(&error))?))
}
