//! Random access to one Parquet file, whose footer must be read first.

use std::io::BufReader;
use std::sync::Arc;

use spilljoin_common::{KIB, Reservation, Result};
use spilljoin_storage::{InputFile, RuntimeEnv, SpooledRanges, TempFile};

use crate::footer_cache::FooterCache;

const PURPOSE: &str = "copying a pipe";

/// A regular file, or a temporary copy of a pipe.
#[derive(Clone, Debug)]
pub struct ParquetFile {
    pub(crate) input: InputFile,
    spooled: Option<Arc<SpooledPipe>>,
    /// Present for a remote file.
    pub(crate) footer_cache: Option<Arc<FooterCache>>,
    /// The chunks of the current row group of a remote file, if they are too many to stream side by side.
    pub(crate) spooled_chunks: Option<Arc<SpooledRanges>>,
}

#[derive(Debug)]
struct SpooledPipe {
    head: Vec<u8>,
    rest: TempFile,
    _reservation: Reservation,
}

impl From<InputFile> for ParquetFile {
    fn from(mut input: InputFile) -> Self {
        input.close();
        Self { input, spooled: None, footer_cache: None, spooled_chunks: None }
    }
}

impl ParquetFile {
    /// Copies the rest of `pipe` to a temporary file, then calls `head` for the bytes that were read before.
    pub fn spool(mut pipe: InputFile, head: impl FnOnce() -> Result<Vec<u8>>, env: &RuntimeEnv) -> Result<Self> {
        let mut reservation = env.memory_pool.reserve(64 * KIB, PURPOSE)?;
        let rest =
            env.temp_space.copy_to_file(BufReader::with_capacity(reservation.bytes(), &mut pipe), &env.cancellation)?;
        let mut head = head()?;
        head.shrink_to_fit();
        reservation.grow_to(head.len(), PURPOSE)?;
        Ok(Self {
            input: pipe,
            spooled: Some(Arc::new(SpooledPipe { head, rest, _reservation: reservation })),
            footer_cache: None,
            spooled_chunks: None,
        })
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.input.is_remote()
    }

    pub(crate) fn size(&self) -> u64 {
        self.spooled
            .as_ref()
            .map_or(self.input.size().unwrap_or(0), |spooled| spooled.head.len() as u64 + spooled.rest.size())
    }

    /// Returns the same file with an open descriptor, for repeated reads.
    pub(crate) fn reopen(&self) -> Result<Self> {
        Ok(Self { input: self.input.reopen()?, ..self.clone() })
    }

    pub(crate) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        if let Some(chunks) = &self.spooled_chunks {
            let len = chunks.read_prefix(buffer, offset)?;
            return self.input.read_exact_at(&mut buffer[len..], offset + len as u64);
        }
        let Some(spooled) = &self.spooled else { return self.input.read_exact_at(buffer, offset) };
        let head = spooled.head.get(offset as usize..).unwrap_or_default();
        let (head_part, rest_part) = buffer.split_at_mut(head.len().min(buffer.len()));
        head_part.copy_from_slice(&head[..head_part.len()]);
        spooled.rest.read_exact_at(rest_part, offset.saturating_sub(spooled.head.len() as u64))
    }
}
