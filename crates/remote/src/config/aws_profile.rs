//! Reads a profile from the AWS configuration and credentials files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ini::{Ini, ParseOption};
use spilljoin_common::{Error, Result, format_for_message};

use super::get_variable;

const DEFAULT_NAME: &str = "default";
const SUPPORTED_KEYS: [&str; 7] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "web_identity_token_file",
    "role_arn",
    "region",
    "endpoint_url",
];
/// The keys of credential sources that need the AWS SDK.
const UNSUPPORTED_KEYS: [&str; 5] =
    ["sso_session", "sso_start_url", "credential_process", "source_profile", "credential_source"];

pub(super) struct Profile {
    name: String,
    values: BTreeMap<String, String>,
}

impl Profile {
    /// Reads the profile `chosen_name`, which must exist, or else the default one, which may not.
    pub fn read(chosen_name: Option<String>) -> Result<Self> {
        let name = chosen_name.unwrap_or_else(|| DEFAULT_NAME.into());
        let (mut values, mut is_found) = (BTreeMap::new(), name == DEFAULT_NAME);
        for (variable, file_name) in [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")] {
            let get_default_path = || Some(std::env::home_dir()?.join(".aws").join(file_name));
            let path = get_variable(variable).map(PathBuf::from).or_else(get_default_path);
            let Some(path) = path.filter(|path| path.is_file()) else { continue };
            let options = ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
            let file = Ini::load_from_file_opt(&path, options).map_err(|error| {
                Error::usage(format!("cannot read the AWS profiles: {error}")).in_file(path.display().to_string())
            })?;
            for section in
                [name.clone(), format!("profile {name}")].into_iter().filter_map(|name| file.section(Some(name)))
            {
                values.extend(section.iter().map(|(key, value)| (key.to_lowercase(), value.to_owned())));
                is_found = true;
            }
        }
        if !is_found {
            return Err(Error::usage(format!("there is no AWS profile '{}'", format_for_message(&name)))
                .remedy("check AWS_PROFILE against ~/.aws/config and ~/.aws/credentials"));
        }
        Ok(Self { name, values })
    }

    pub fn list_settings(&self) -> impl Iterator<Item = (String, String)> {
        self.values.clone().into_iter().filter(|(key, _)| SUPPORTED_KEYS.contains(&key.as_str()))
    }

    /// Rejects a profile whose credentials come from a source that is not supported.
    pub fn check_credential_source(&self) -> Result<()> {
        let Some(key) = UNSUPPORTED_KEYS.iter().find(|key| self.values.contains_key(**key)) else { return Ok(()) };
        let name = format_for_message(&self.name);
        Err(Error::usage(format!("the AWS profile '{name}' uses {key}, which is not supported")).remedy(format!(
            "put its credentials in the environment: eval \"$(aws configure export-credentials --profile {name} --format env)\""
        )))
    }
}
