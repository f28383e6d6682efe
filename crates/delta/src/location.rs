//! Maps the URIs of the log to paths of the job's file system.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::{Location, Service};
use url::Url;

use crate::ROOT_URL;
use crate::error::create_log_error;

/// Returns the path that `uri` names in the log of the table at `root`.
///
/// An absolute URI must be in the table's own store, so that a log can neither direct a request to another host, nor make
/// a remote table read local files.
pub(crate) fn resolve_uri(root: &Path, uri: &str) -> Result<PathBuf> {
    let uri = uri.strip_prefix(ROOT_URL).unwrap_or(uri);
    let root_origin = Location::parse(root).map(|location| location.root);
    let Ok(url) = Url::parse(uri) else {
        let path = decode_path(uri)?;
        return Ok(match root_origin {
            Some(origin) if path.starts_with('/') => format!("{origin}{path}").into(),
            _ => root.join(path),
        });
    };
    let is_same_store = get_store(Path::new(uri)) == get_store(root);
    match root_origin {
        None if url.scheme() == "file" && url.host().is_none() => Ok(decode_path(url.path())?.into()),
        Some(origin) if is_same_store => Ok(format!("{origin}{}", decode_path(url.path())?).into()),
        _ => {
            let store = format_for_message(format!("{}://{}", url.scheme(), url.host_str().unwrap_or_default()));
            Err(Error::data(format!("the Delta Lake log refers to a file in {store}, outside the table's own store"))
                .remedy("make a deep clone of the table, and join that"))
        }
    }
}

fn get_store(path: &Path) -> Option<(Service, &str)> {
    Location::parse(path).map(|location| (location.service, location.authority()))
}

fn decode_path(encoded: &str) -> Result<String> {
    match percent_decode_str(encoded).decode_utf8() {
        Ok(path) => Ok(path.into_owned()),
        Err(_) => Err(create_log_error(format!("the path '{}' is not valid UTF-8", format_for_message(encoded)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uris_resolve_within_the_store_of_the_table() {
        for (root, uri, expected) in [
            ("t%20", "a=x%2520y/b%20c.parquet", Some("t%20/a=x%20y/b c.parquet")),
            ("t", "at=2020-01-01 00:00/a#b.parquet", Some("t/at=2020-01-01 00:00/a#b.parquet")),
            ("t", "file:/other/a%20b.parquet", Some("/other/a b.parquet")),
            ("t", "/other/a.parquet", Some("/other/a.parquet")),
            ("t", "s3://bucket/a.parquet", None),
            ("s3://bucket/t", "delta-table://root/_delta_log/0.json", Some("s3://bucket/t/_delta_log/0.json")),
            ("s3://bucket/t", "s3a://bucket/u/a%20b.parquet", Some("s3://bucket/u/a b.parquet")),
            ("s3://bucket/t", "/u/a.parquet", Some("s3://bucket/u/a.parquet")),
            ("s3://bucket/t", "%2Fu/a.parquet", Some("s3://bucket/u/a.parquet")),
            ("s3://bucket/t", "s3://other/a.parquet", None),
            ("s3://bucket/t", "http://bucket/a.parquet", None),
            ("s3://bucket/t", "file:///a.parquet", None),
        ] {
            let path = resolve_uri(Path::new(root), uri).ok();
            assert_eq!(path.as_deref().and_then(Path::to_str), expected, "{uri} in {root}");
        }
    }
}
