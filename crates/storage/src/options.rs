//! The options of object stores.

use std::fmt;
use std::str::FromStr;

use spilljoin_common::{Error, Result, keyword_enum};

keyword_enum! {
    /// The source of an object store's credentials.
    #[derive(Default)]
    Credentials {
        /// The storage options, the environment and the cloud's credential files.
        #[default]
        Auto = "auto",
        /// None: requests are not signed.
        Anonymous = "anonymous",
        /// Those of `Auto`, or else the metadata service of the virtual machine or the container.
        Instance = "instance",
    }
}

/// One setting of an object store, such as `region=eu-west-1`. Its `Debug` form omits the value, which may be a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct StorageOption {
    /// The name of the setting.
    pub key: String,
    /// Its value.
    pub value: String,
}

impl StorageOption {
    /// Returns the setting `key` with `value`.
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

impl FromStr for StorageOption {
    type Err = Error;

    /// The error does not quote `text`, which may be a secret.
    fn from_str(text: &str) -> Result<Self> {
        let (key, value) = text.split_once('=').ok_or_else(|| Error::usage("--storage-option takes KEY=VALUE"))?;
        Ok(Self::new(key, value))
    }
}

impl fmt::Debug for StorageOption {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}=…", self.key)
    }
}
