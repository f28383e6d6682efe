//! Decompresses and transcodes one input file to UTF-8 text.

mod gzip_reader;
mod raw_input;
mod transcode;
mod zstd_reader;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use encoding_rs::{Encoding, UTF_8};
use spilljoin_common::{Error, KIB, Result, format_for_message};
use spilljoin_storage::{FileMapping, InputFile, RuntimeEnv};
use spilljoin_types::ReadOptions;

use gzip_reader::GzipReader;
use raw_input::{RawInput, RawReader};
use transcode::Transcoder;
use zstd_reader::ZstdReader;

/// Memory for a stream's buffers, including gzip's window and tables.
const STREAM_BYTES: usize = 192 * KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Compression {
    Gzip,
    Zstd,
}

/// One file or pipe, read as UTF-8 text without a byte order mark. Clones read the same bytes.
///
/// Between reads it holds no decoder, no text and, for a file with a path, no descriptor. It does not validate the
/// text: malformed input appears as invalid UTF-8, which a parser reports with [`Self::create_encoding_error`].
#[derive(Clone, Debug)]
pub struct TextSource {
    file: InputFile,
    raw_input: RawInput,
    magic: Vec<u8>,
    compression: Option<Compression>,
    encoding: &'static Encoding,
    bom_bytes: u64,
    /// The largest memory requirement, in bytes, among the zstd frames seen so far.
    zstd_bytes: Arc<AtomicUsize>,
    flag_prefix: &'static str,
    env: RuntimeEnv,
}

impl TextSource {
    /// Detects the compression and encoding of `file` from its first bytes.
    pub fn new(mut file: InputFile, options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        let encoding = options.input.encoding.as_ref().map_or(Ok(UTF_8), |label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                Error::usage(format!("'{}' is not a known encoding", format_for_message(label)))
                    .remedy("use a label such as utf-8, utf-16le, windows-1252 or shift_jis")
            })
        })?;
        file.close();
        let mut source = Self {
            raw_input: RawInput::new(&file, env)?,
            file,
            magic: Vec::new(),
            compression: None,
            encoding: UTF_8,
            bom_bytes: 0,
            zstd_bytes: Arc::default(),
            flag_prefix: options.flag_prefix,
            env: env.clone(),
        };
        source.magic = source.head(16)?;
        source.compression = match source.magic[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Compression::Zstd),
            _ => None,
        };
        let start = if source.compression.is_some() { source.head(3)? } else { source.magic.clone() };
        let (encoding, bom_bytes) = Encoding::for_bom(&start).unwrap_or((encoding, 0));
        Ok(Self { encoding, bom_bytes: bom_bytes as u64, ..source })
    }

    /// Returns the first `len` bytes of the text, or all of a shorter text. A pipe buffers them for its scan.
    pub fn head(&self, len: usize) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        match self.get_text_size() {
            Some(size) => self.read_at(&mut head, 0, size.min(len as u64) as usize)?,
            None => self.peek()?.append(&mut head, len)?,
        }
        Ok(head)
    }

    /// Returns the first 16 raw bytes, or fewer, for detecting binary formats.
    pub fn raw_magic(&self) -> &[u8] {
        &self.magic
    }

    /// Returns the underlying file.
    pub fn file(&self) -> &InputFile {
        &self.file
    }

    /// Returns the [closed](InputFile::close) file. The first bytes of a pipe have been consumed.
    pub fn into_file(self) -> InputFile {
        self.file
    }

    /// Copies a pipe to a temporary file, so that it can be scanned more than once. Does nothing for a regular file.
    pub fn spool(&mut self) -> Result<()> {
        self.raw_input.spool(&self.env)
    }

    /// Returns the error for text that is invalid in the source's encoding.
    pub fn create_encoding_error(&self) -> Error {
        let (name, prefix) = (self.encoding.name(), self.flag_prefix);
        Error::data(format!("the text is not valid {name}"))
            .in_file(self.file.name())
            .remedy(format!("name its encoding, as in --{prefix}encoding windows-1252"))
    }

    /// Returns the size in bytes before decoding; `None` for a pipe.
    pub(crate) fn get_stored_size(&self) -> Option<u64> {
        self.raw_input.size()
    }

    /// Returns the size of the text in bytes if it supports random access; `None` if it must be streamed.
    pub(crate) fn get_text_size(&self) -> Option<u64> {
        let size = self.raw_input.size().filter(|_| self.compression.is_none() && self.encoding == UTF_8)?;
        Some(size - self.bom_bytes)
    }

    /// Returns the range of the file that has the range `text`. Requires a [text size](Self::get_text_size).
    pub(crate) fn get_stored_range(&self, text: &Range<u64>) -> Range<u64> {
        self.bom_bytes + text.start..self.bom_bytes + text.end
    }

    /// Returns whether the file is compressed with gzip or zstd.
    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Replaces `buffer` with the `len` bytes of text at `offset`. Requires a [text size](Self::get_text_size).
    pub(crate) fn read_at(&self, buffer: &mut Vec<u8>, offset: u64, len: usize) -> Result<()> {
        buffer.reserve_exact(len.saturating_sub(buffer.len()));
        buffer.resize(len, 0);
        self.raw_input.read_exact_at(buffer, self.bom_bytes + offset)
    }

    /// Maps `len` bytes of text at `offset`, if the file supports it. Requires a [text size](Self::get_text_size).
    pub(crate) fn map(&self, offset: u64, len: usize) -> Result<Option<FileMapping>> {
        self.file.size().map_or(Ok(None), |_| self.file.map(self.bom_bytes + offset, len))
    }

    /// Returns the memory of one [`TextStream`], based on the zstd frames seen so far.
    pub(crate) fn get_stream_bytes(&self) -> usize {
        STREAM_BYTES + self.zstd_bytes.load(Relaxed)
    }

    /// Opens the text at its start without consuming a pipe. The stream reserves its own zstd window.
    pub(crate) fn peek(&self) -> Result<TextStream> {
        self.open(true, 0)
    }

    /// [`Self::peek`] for a caller that has reserved [`Self::get_stream_bytes`].
    pub(crate) fn peek_reserved(&self) -> Result<TextStream> {
        self.open(true, self.zstd_bytes.load(Relaxed))
    }

    /// Opens the text at its start, for a caller that has reserved `reserved_bytes`. A pipe can be opened only once.
    pub(crate) fn open_stream(&self, reserved_bytes: usize) -> Result<TextStream> {
        self.open(false, reserved_bytes.saturating_sub(STREAM_BYTES))
    }

    fn open(&self, is_peek: bool, reserved_zstd_bytes: usize) -> Result<TextStream> {
        let position = Arc::new(AtomicU64::new(0));
        let raw_input = RawReader::new(self.raw_input.clone(), is_peek, position.clone())?;
        let mut reader: Box<dyn Read + Send> = match self.compression {
            None => Box::new(raw_input),
            Some(Compression::Gzip) => Box::new(GzipReader::new(raw_input)),
            Some(Compression::Zstd) => {
                let extra_reservation = self.env.memory_pool.reserve(0, "a zstd window")?;
                let reader =
                    ZstdReader::new(raw_input, reserved_zstd_bytes, extra_reservation, self.zstd_bytes.clone());
                Box::new(reader.map_err(|error| self.convert_error(error))?)
            }
        };
        io::copy(&mut reader.by_ref().take(self.bom_bytes), &mut io::sink())
            .map_err(|error| self.convert_error(error))?;
        if self.encoding != UTF_8 {
            reader = Box::new(Transcoder::new(reader, self.encoding));
        }
        Ok(TextStream { reader, position, source: self.clone() })
    }

    fn convert_error(&self, error: io::Error) -> Error {
        let format = if self.compression == Some(Compression::Gzip) { "gzip" } else { "zstd" };
        let error = error.downcast::<Error>().unwrap_or_else(|error| {
            let cause = match error.kind() {
                io::ErrorKind::UnexpectedEof => format!("the {format} data is truncated"),
                _ => format!("the {format} data is damaged: {error}"),
            };
            Error::data(cause).remedy("fetch or compress the file again")
        });
        error.in_file(self.file.name())
    }
}

/// Sequential reader of a source's decoded text.
pub(crate) struct TextStream {
    reader: Box<dyn Read + Send>,
    position: Arc<AtomicU64>,
    source: TextSource,
}

impl TextStream {
    /// Appends `len` bytes to `buffer`, or fewer at the end of the text. Bytes decoded before an error are appended
    /// too.
    pub(crate) fn append(&mut self, buffer: &mut Vec<u8>, len: usize) -> Result<()> {
        let mut filled = buffer.len();
        buffer.reserve_exact(len);
        buffer.resize(filled + len, 0);
        let mut result = Ok(());
        while filled < buffer.len() && result.is_ok() {
            match self.reader.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) => result = Err(self.source.convert_error(error)),
            }
        }
        buffer.truncate(filled);
        result
    }

    /// Skips `len` bytes, or fewer at the end of the text.
    pub(crate) fn skip(&mut self, len: u64) -> Result<()> {
        let skipped = io::copy(&mut self.reader.by_ref().take(len), &mut io::sink());
        skipped.map(drop).map_err(|error| self.source.convert_error(error))
    }

    /// Returns the number of raw bytes consumed.
    pub(crate) fn get_stored_position(&self) -> u64 {
        self.position.load(Relaxed)
    }
}
