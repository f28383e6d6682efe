//! Format detection from magic bytes, extension and content. A recognized but unsupported format gets a specific error.

use std::path::Path;

use spilljoin_common::{Error, KIB, Result};
use spilljoin_csv::TextSource;
use spilljoin_types::{Codec, Extensions, Format};

const HEAD_BYTES: usize = KIB;
const ZIP_FIRST_NAME_OFFSET: usize = 30;

const EXPORT_REMEDY: &str = "save the sheet as CSV";
const UNPACK_REMEDY: &str = "unpack it first";
const DECOMPRESS_REMEDY: &str = "decompress it first, or pipe it in; only gzip and zstd are read directly";
const TRANSCODE_REMEDY: &str = "convert it first, as with: iconv -f UTF-32 -t UTF-8 FILE";
const CONVERT_REMEDY: &str = "convert it to CSV, JSON Lines or Parquet";

/// The offset, magic bytes, description and remedy of each unsupported format. No text file matches any of these.
const UNSUPPORTED_FORMATS: [(usize, &[u8], &str, &str); 17] = [
    (0, b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a spreadsheet workbook or other Office file", EXPORT_REMEDY),
    (0, b"PK\x03\x04", "a zip archive", UNPACK_REMEDY),
    (0, b"PK\x05\x06", "a zip archive", UNPACK_REMEDY),
    (0, b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK_REMEDY),
    (0, b"Rar!\x1a\x07", "a RAR archive", UNPACK_REMEDY),
    (257, b"ustar\0", "a tar archive", UNPACK_REMEDY),
    (257, b"ustar  \0", "a tar archive", UNPACK_REMEDY),
    (0, b"\xfd7zXZ\0", "compressed with xz", DECOMPRESS_REMEDY),
    (4, b"1AY&SY", "compressed with bzip2", DECOMPRESS_REMEDY),
    (0, b"\x04\x22\x4d\x18", "compressed with LZ4", DECOMPRESS_REMEDY),
    (0, b"\x1f\x8b\x08", "compressed twice", "decompress it once first"),
    (0, b"\x28\xb5\x2f\xfd", "compressed twice", "decompress it once first"),
    (0, b"\xff\xfe\0\0", "UTF-32 text", TRANSCODE_REMEDY),
    (0, b"\0\0\xfe\xff", "UTF-32 text", TRANSCODE_REMEDY),
    (0, b"ARROW1\0", "an Arrow file", CONVERT_REMEDY),
    (0, b"Obj\x01", "an Avro file", CONVERT_REMEDY),
    (0, b"SQLite format 3\0", "an SQLite database", CONVERT_REMEDY),
];

/// Returns the format of `source`, from `requested_format`, else its magic bytes, else its extension, else its text.
/// Returns `None` for a blank file without a known extension. `flag_prefix` is for messages.
pub(crate) fn detect_format(
    source: &TextSource,
    path: &Path,
    requested_format: Option<Format>,
    flag_prefix: &str,
) -> Result<Option<Format>> {
    let reject = |cause: &str, remedy: &str| Err(Error::data(cause).in_file(source.file().name()).remedy(remedy));
    let (magic, head, extensions) = (source.raw_magic(), source.head(HEAD_BYTES)?, Extensions::from_path(path));
    let is_compressed = source.is_compressed();
    if let (Some(codec), []) = (extensions.codec, magic) {
        let codec_name = if codec == Codec::Gzip { "gzip" } else { "zstd" };
        let cause = format!("the {codec_name} data is truncated: the file is empty, without even a header");
        return reject(&cause, "fetch or compress the file again");
    }
    // With `--encoding`, `head` is transcoded, so the raw bytes are checked too.
    let starts = [&head[..], if is_compressed { &[] } else { magic }];
    if starts.iter().any(|start| start.starts_with(b"PK\x03\x04")) && is_workbook(&head, &extensions.inner) {
        return reject("this is a spreadsheet workbook, not a table that spilljoin reads", EXPORT_REMEDY);
    }
    let has_signature = |offset: usize, signature| {
        starts.iter().any(|start| start.get(offset..).is_some_and(|rest| rest.starts_with(signature)))
    };
    if let Some((_, _, description, remedy)) =
        UNSUPPORTED_FORMATS.iter().find(|(offset, signature, ..)| has_signature(*offset, *signature))
    {
        return reject(&format!("this is {description}, which spilljoin does not read"), remedy);
    }
    let is_parquet = starts.into_iter().any(has_parquet_magic);
    let format = match (requested_format, is_parquet) {
        (Some(requested_format), true) if requested_format != Format::Parquet => {
            let remedy = format!("give --{flag_prefix}format parquet, or no format for this input");
            return reject(&format!("this is a Parquet file, not {requested_format}"), &remedy);
        }
        (_, true) => Format::Parquet,
        _ => match requested_format.or(extensions.format()) {
            Some(format) => format,
            None if head.trim_ascii().is_empty() => return Ok(None),
            None if spilljoin_json::looks_like_json(&head) => Format::Jsonl,
            None => Format::Csv,
        },
    };
    match format {
        Format::Parquet if magic.is_empty() => reject("the file is empty", "write or fetch the file again"),
        Format::Parquet if is_compressed && is_parquet => {
            reject("this is a Parquet file that has been compressed as a whole", "decompress it first")
        }
        _ => Ok(Some(format)),
    }
}

/// A header such as `PAR1,PAR2` has the magic bytes too, but no control characters after them.
fn has_parquet_magic(start: &[u8]) -> bool {
    let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    (start.starts_with(b"PAR1") || start.starts_with(b"PARE")) && start.iter().take(64).any(is_binary)
}

/// Returns whether a zip archive is a workbook, from its extension or the name of its first member.
fn is_workbook(head: &[u8], extension: &str) -> bool {
    const MEMBERS: [&[u8]; 5] = [b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"mimetype"];
    matches!(extension, "xlsx" | "xlsm" | "xlsb" | "ods" | "numbers")
        || head.get(ZIP_FIRST_NAME_OFFSET..).is_some_and(|name| MEMBERS.iter().any(|member| name.starts_with(member)))
}
