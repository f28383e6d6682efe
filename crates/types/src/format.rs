//! File formats and compression codecs, and their detection from file extensions.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use spilljoin_common::{Error, format_for_message, keyword_enum};
use spilljoin_storage::{format_location, is_http_url};

/// A table file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Delimited text: by default with commas.
    Csv,
    /// Delimited text with tabs.
    Tsv,
    /// JSON Lines: an object on each line.
    Jsonl,
    /// Apache Parquet.
    Parquet,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name.to_ascii_lowercase().as_str() {
            "csv" => Ok(Self::Csv),
            "tsv" => Ok(Self::Tsv),
            "jsonl" | "ndjson" => Ok(Self::Jsonl),
            "parquet" => Ok(Self::Parquet),
            _ => Err(Error::usage(format!("\"{}\" is not a format", format_for_message(name)))
                .remedy("use csv, tsv, jsonl or parquet")),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::Jsonl => "jsonl",
            Self::Parquet => "parquet",
        })
    }
}

/// A compression codec for text formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// `.gz` or `.gzip`.
    Gzip,
    /// `.zst` or `.zstd`.
    Zstd,
}

keyword_enum! {
    /// The compression codec of the pages of Parquet output.
    #[derive(Default)]
    ParquetCompression {
        /// Snappy, which is the fastest to write.
        #[default]
        Snappy = "snappy",
        /// Zstandard, which gives smaller files.
        Zstd = "zstd",
        /// No compression.
        None = "none",
    }
}

/// Each known extension, with its format and the separator that it implies.
const KNOWN_EXTENSIONS: [(&str, Format, Option<u8>); 10] = [
    ("csv", Format::Csv, Some(b',')),
    ("psv", Format::Csv, Some(b'|')),
    ("tsv", Format::Tsv, Some(b'\t')),
    ("tab", Format::Tsv, Some(b'\t')),
    ("jsonl", Format::Jsonl, None),
    ("ndjson", Format::Jsonl, None),
    ("json", Format::Jsonl, None),
    ("parquet", Format::Parquet, None),
    ("parq", Format::Parquet, None),
    ("pq", Format::Parquet, None),
];

/// The extensions of a name such as `orders.CSV.gz`.
#[derive(Debug, PartialEq, Eq)]
pub struct Extensions {
    /// The last extension, or the one before the codec's, in lower case.
    pub inner: String,
    /// The codec that the last extension names.
    pub codec: Option<Codec>,
}

impl Extensions {
    /// Returns the extensions of `path`, which may be a URL with a query.
    pub fn from_path(path: &Path) -> Self {
        let url = is_http_url(path).then(|| format_location(path));
        let path = url.as_ref().map_or(path, Path::new);
        let get_extension = |path: &Path| path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let codec = match get_extension(path).as_str() {
            "gz" | "gzip" => Some(Codec::Gzip),
            "zst" | "zstd" => Some(Codec::Zstd),
            _ => None,
        };
        Self {
            inner: if codec.is_some() { get_extension(&path.with_extension("")) } else { get_extension(path) },
            codec,
        }
    }

    /// Returns the format that the extension names.
    pub fn format(&self) -> Option<Format> {
        self.find_entry().map(|(_, format, _)| format)
    }

    /// Returns the separator that the extension implies.
    pub fn delimiter(&self) -> Option<u8> {
        self.find_entry().and_then(|(_, _, delimiter)| delimiter)
    }

    fn find_entry(&self) -> Option<(&'static str, Format, Option<u8>)> {
        KNOWN_EXTENSIONS.into_iter().find(|(extension, ..)| *extension == self.inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_names_are_case_insensitive() {
        for format in [Format::Csv, Format::Tsv, Format::Jsonl, Format::Parquet] {
            assert_eq!(format.to_string().to_uppercase().parse::<Format>().unwrap(), format);
        }
        assert_eq!("NDJson".parse::<Format>().unwrap(), Format::Jsonl);
        assert!("xlsx".parse::<Format>().unwrap_err().to_string().contains("csv, tsv, jsonl or parquet"));
    }

    #[test]
    fn extensions_determine_format_and_codec() {
        let cases = [
            ("a.b/Orders.TSV.Gz", Some(Format::Tsv), Some(Codec::Gzip)),
            ("log.json.zst", Some(Format::Jsonl), Some(Codec::Zstd)),
            ("part-0.gz.parquet", Some(Format::Parquet), None),
            ("stops.psv", Some(Format::Csv), None),
            ("part-0.gz", None, Some(Codec::Gzip)),
            ("a.csv/stops.txt", None, None),
        ];
        for (name, format, codec) in cases {
            let extensions = Extensions::from_path(Path::new(name));
            assert_eq!((extensions.format(), extensions.codec), (format, codec), "{name}");
        }
    }
}
