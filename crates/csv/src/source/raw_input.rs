//! Raw, undecoded input: a file, a pipe, or a temporary copy of a pipe.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{Error, KIB, Reservation, Result};
use spilljoin_storage::{InputFile, RuntimeEnv, TempFile};

const BUFFER_BYTES: usize = 64 * KIB;
const PEEK_PURPOSE: &str = "the start of a pipe";

#[derive(Clone, Debug)]
pub(super) enum RawInput {
    File(InputFile),
    Pipe(Arc<Mutex<Pipe>>),
    Spooled(Arc<TempFile>),
}

#[derive(Debug)]
pub(super) struct Pipe {
    file: InputFile,
    /// The bytes that peeks have read and the scan has not yet consumed.
    peeked: Vec<u8>,
    reservation: Reservation,
    /// Set at end of file, because reading a terminal again would block.
    has_ended: bool,
    is_consumed: bool,
}

impl Pipe {
    fn is_empty(&self) -> bool {
        self.has_ended && self.peeked.is_empty() && !self.is_consumed
    }

    fn read_at(&mut self, buffer: &mut [u8], offset: u64, is_peek: bool) -> io::Result<usize> {
        if let Some(mut peeked) = self.peeked.get(offset as usize..).filter(|peeked| !peeked.is_empty()) {
            return peeked.read(buffer);
        }
        if self.has_ended {
            return Ok(0);
        }
        let read = self.file.read(buffer)?;
        self.has_ended = read == 0;
        if is_peek {
            self.reservation.grow_to(self.peeked.len() + read, PEEK_PURPOSE)?;
            self.peeked.reserve_exact(read);
            self.peeked.extend_from_slice(&buffer[..read]);
        } else {
            self.peeked = Vec::new();
            self.reservation.shrink_to(0);
        }
        Ok(read)
    }
}

impl RawInput {
    pub(super) fn new(file: &InputFile, env: &RuntimeEnv) -> Result<Self> {
        if file.size().is_some() {
            return Ok(Self::File(file.clone()));
        }
        let reservation = env.memory_pool.reserve(0, PEEK_PURPOSE)?;
        let pipe = Pipe { file: file.clone(), peeked: Vec::new(), reservation, has_ended: false, is_consumed: false };
        Ok(Self::Pipe(Arc::new(Mutex::new(pipe))))
    }

    pub(super) fn size(&self) -> Option<u64> {
        match self {
            Self::File(file) => file.size(),
            Self::Spooled(copy) => Some(copy.size()),
            // An empty file is opened as a pipe, but may be scanned any number of times.
            Self::Pipe(pipe) => pipe.lock().is_empty().then_some(0),
        }
    }

    pub(super) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self {
            _ if buffer.is_empty() => Ok(()),
            Self::File(file) => file.read_exact_at(buffer, offset),
            Self::Spooled(copy) => copy.read_exact_at(buffer, offset),
            Self::Pipe(_) => Err(Error::internal("a pipe cannot seek")),
        }
    }

    pub(super) fn spool(&mut self, env: &RuntimeEnv) -> Result<()> {
        if self.size().is_none() {
            let reader = RawReader::new(self.clone(), false, Arc::default())?;
            *self = Self::Spooled(Arc::new(env.temp_space.copy_to_file(reader, &env.cancellation)?));
        }
        Ok(())
    }
}

/// Buffered reader of a [`RawInput`] from its start, which counts the bytes consumed.
pub(super) struct RawReader {
    reader: io::BufReader<Cursor>,
    consumed_bytes: Arc<AtomicU64>,
}

struct Cursor {
    raw_input: RawInput,
    offset: u64,
    is_peek: bool,
}

impl RawReader {
    pub(super) fn new(raw_input: RawInput, is_peek: bool, consumed_bytes: Arc<AtomicU64>) -> Result<Self> {
        if let RawInput::Pipe(pipe) = &raw_input {
            let mut pipe = pipe.lock();
            if pipe.is_consumed {
                return Err(Error::usage("a pipe can be read only once")
                    .in_file(pipe.file.name())
                    .remedy("save it to a file first"));
            }
            pipe.is_consumed = !is_peek;
        }
        let capacity = if is_peek { BUFFER_BYTES / 4 } else { BUFFER_BYTES };
        Ok(Self {
            reader: io::BufReader::with_capacity(capacity, Cursor { raw_input, offset: 0, is_peek }),
            consumed_bytes,
        })
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &self.raw_input {
            RawInput::Pipe(pipe) => pipe.lock().read_at(buffer, self.offset, self.is_peek)?,
            raw_input => {
                let len = (raw_input.size().unwrap_or(0) - self.offset).min(buffer.len() as u64) as usize;
                raw_input.read_exact_at(&mut buffer[..len], self.offset)?;
                len
            }
        };
        self.offset += len as u64;
        Ok(len)
    }
}

impl Read for RawReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.consumed_bytes.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

impl BufRead for RawReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        self.consumed_bytes.fetch_add(len as u64, Relaxed);
        self.reader.consume(len);
    }
}
