//! Locations: a path is a URL if it starts with the scheme of an object store or of HTTP.

use std::path::Path;

/// The service that a URL names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant is the name of its service")]
pub enum Service {
    S3,
    Gcs,
    Azure,
    Http,
}

/// The parts of `scheme://authority/key`.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    /// The service that the scheme names.
    pub service: Service,
    /// The scheme and the authority, which is a bucket, a container or a host.
    pub root: &'a str,
    /// The text after the authority and its slash. That of an object store is not percent-encoded.
    pub key: &'a str,
}

impl<'a> Location<'a> {
    /// Returns `None` for a local path.
    pub fn parse(path: &'a Path) -> Option<Self> {
        let text = path.to_str()?;
        let (scheme, rest) = text.split_once("://")?;
        let service = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Service::S3,
            "gs" => Service::Gcs,
            "az" | "abfs" | "abfss" => Service::Azure,
            "http" | "https" => Service::Http,
            _ => return None,
        };
        let authority_len = if service == Service::Http { rest.find(['/', '?', '#']) } else { rest.find('/') };
        let (root, key) = text.split_at(text.len() - rest.len() + authority_len.unwrap_or(rest.len()));
        Some(Self { service, root, key: key.strip_prefix('/').unwrap_or(key) })
    }

    /// Returns whether the URL of an object store has a user and a password, or a signature, which is not supported.
    pub fn has_embedded_credentials(&self) -> bool {
        self.service != Service::Http && (self.authority().contains(':') || self.has_signed_query())
    }

    /// In the key of an object store, any other `?` is a wildcard.
    fn has_signed_query(&self) -> bool {
        let query = self.key.split_once('?').map_or("", |(_, query)| query).to_ascii_lowercase();
        query.split('&').any(|parameter| parameter.starts_with("sig=") || parameter.contains("signature="))
    }

    /// Returns the bucket, the container or the host, with any user information.
    pub fn authority(&self) -> &'a str {
        self.root.split_once("://").map_or("", |(_, authority)| authority)
    }
}

/// Returns whether `path` is a URL.
pub fn is_url(path: &Path) -> bool {
    Location::parse(path).is_some()
}

/// Returns whether `path` is an HTTP URL, which names exactly one file.
pub fn is_http_url(path: &Path) -> bool {
    Location::parse(path).is_some_and(|location| location.service == Service::Http)
}

/// Returns `path` for messages: without the user information and the query of a URL, which may be secrets.
pub fn format_location(path: &Path) -> String {
    let text = path.display().to_string();
    let Some(location @ Location { service, root, .. }) = Location::parse(path) else { return text };
    let (scheme, mut rest) = text.split_at(root.len() - location.authority().len());
    // The user of an Azure URL is its container. A secret key may contain slashes.
    let user_end = match service {
        Service::Http => location.authority().rfind('@'),
        _ => rest.rfind('@').filter(|_| location.authority().contains(':')),
    };
    rest = &rest[user_end.map_or(0, |index| index + 1)..];
    if service == Service::Http || location.has_signed_query() {
        rest = rest.split(['?', '#']).next().unwrap_or_default();
    }
    format!("{scheme}{rest}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_url_has_no_password_or_query() {
        for (path, expected) in [
            ("https://user:secret@host/a@b.csv?signature=secret#part", "https://host/a@b.csv"),
            ("http://host?token=secret", "http://host"),
            ("s3://id:secret@bucket/day=?/*.csv", "s3://bucket/day=?/*.csv"),
            ("abfss://container@account.dfs.core.windows.net/a", "abfss://container@account.dfs.core.windows.net/a"),
            ("s3://id:sec/ret@bucket/a.csv", "s3://bucket/a.csv"),
            ("az://container/a.csv?sv=1&sig=secret", "az://container/a.csv"),
            ("data/a@b?.csv", "data/a@b?.csv"),
        ] {
            assert_eq!(format_location(Path::new(path)), expected);
        }
    }
}
