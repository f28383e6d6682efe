//! Keeps the footers of remote files, because a scan reads the metadata of each row group again.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use spilljoin_common::{Reservation, Result};
use spilljoin_storage::{RuntimeEnv, TempFile};

/// The footers of a table stay in memory up to the budget divided by this. Further ones go to a temporary file.
const BUDGET_DIVISOR: usize = 64;
const PURPOSE: &str = "the Parquet footers";

/// The storage that the footers of one table share.
#[derive(Debug)]
pub struct FooterStorage {
    env: RuntimeEnv,
    reservation: Mutex<Reservation>,
    file: OnceLock<Result<TempFile>>,
}

impl FooterStorage {
    pub fn new(env: &RuntimeEnv) -> Result<Arc<Self>> {
        let reservation = Mutex::new(env.memory_pool.reserve(0, PURPOSE)?);
        Ok(Arc::new(Self { env: env.clone(), reservation, file: OnceLock::new() }))
    }

    fn get_file(&self) -> Result<&TempFile> {
        self.file.get_or_init(|| self.env.temp_space.create_file()).as_ref().map_err(Clone::clone)
    }
}

#[derive(Debug)]
enum StoredFooter {
    InMemory(Box<[u8]>),
    /// At this offset of the temporary file.
    Spilled(u64),
}

/// The footer of one file, once it has been read.
#[derive(Debug)]
pub struct FooterCache {
    storage: Arc<FooterStorage>,
    /// Its offset in its file, and its bytes.
    footer: OnceLock<(u64, StoredFooter)>,
}

impl FooterCache {
    pub fn new(storage: Arc<FooterStorage>) -> Self {
        Self { storage, footer: OnceLock::new() }
    }

    /// Stores the footer `bytes`, which start at `offset` of their file.
    pub fn insert(&self, offset: u64, bytes: Vec<u8>) -> Result<()> {
        let mut reservation = self.storage.reservation.lock();
        let total_bytes = reservation.bytes() + bytes.len();
        let stored = if total_bytes <= self.storage.env.memory_pool.limit_bytes() / BUDGET_DIVISOR {
            reservation.grow_to(total_bytes, PURPOSE)?;
            StoredFooter::InMemory(bytes.into())
        } else {
            StoredFooter::Spilled(self.storage.get_file()?.append(&bytes)?)
        };
        self.footer.get_or_init(|| (offset, stored));
        Ok(())
    }

    /// Fills `buffer` from `offset` of the file, which lies within the stored footer. Returns false if there is none.
    pub fn try_read(&self, buffer: &mut [u8], offset: u64) -> Result<bool> {
        let Some((footer_offset, stored)) = self.footer.get() else { return Ok(false) };
        let position = offset - footer_offset;
        match stored {
            StoredFooter::InMemory(bytes) => buffer.copy_from_slice(&bytes[position as usize..][..buffer.len()]),
            StoredFooter::Spilled(start) => self.storage.get_file()?.read_exact_at(buffer, start + position)?,
        }
        Ok(true)
    }
}
