//! Memory accounting for parsed expressions and compiled regular expressions.

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{FaultInjector, MemoryPool, Reservation, Result};

/// Peak bytes for one token while it is parsed and bound: the token, its syntax node and its typed node, in growing lists.
const PARSE_BYTES_PER_TOKEN: usize = 400;
/// Bytes for one token afterwards: a plan's copies of its node, and freed memory that the allocator keeps.
const RETAINED_BYTES_PER_TOKEN: usize = 128;
/// Copies that are made of the text of a token.
const TEXT_COPY_COUNT: usize = 8;

/// The memory of all the expressions of one job. Clones share it, and it is released when the last is dropped.
#[derive(Clone, Debug)]
pub struct ExpressionMemory {
    memory_pool: MemoryPool,
    usage: Arc<Mutex<Usage>>,
}

#[derive(Debug, Default)]
struct Usage {
    reservations: Vec<Reservation>,
    thread_bytes: usize,
}

impl ExpressionMemory {
    /// Charges expressions to `memory_pool`.
    pub fn new(memory_pool: &MemoryPool) -> Self {
        Self { memory_pool: memory_pool.clone(), usage: Arc::default() }
    }

    /// Reserves the memory that the expressions or lists in `texts` retain once they are bound. Returns the reservation
    /// for parsing them one at a time, which the caller keeps until all are bound.
    pub fn reserve_for_parsing<'a>(&self, texts: impl Iterator<Item = &'a str>) -> Result<Reservation> {
        let (mut parse_bytes, mut retained_bytes, mut text_bytes) = (0, 0, 0);
        for text in texts {
            let token_count = count_tokens(text);
            parse_bytes = parse_bytes.max(token_count * PARSE_BYTES_PER_TOKEN);
            retained_bytes += token_count * RETAINED_BYTES_PER_TOKEN + text.len() * TEXT_COPY_COUNT;
            text_bytes += text.len();
        }
        let purpose = format!("parsing {} of expressions", spilljoin_common::Size::of(text_bytes));
        let mut reservation = self
            .memory_pool
            .reserve(parse_bytes + retained_bytes, &purpose)
            .map_err(|error| error.remedy("raise --memory, or put a long list in a file and use --how semi"))?;
        reservation.shrink_to(parse_bytes);
        self.retain(retained_bytes, 0, &purpose)?;
        Ok(reservation)
    }

    /// Returns the bytes that each thread needs to evaluate the expressions. The caller reserves them.
    pub fn get_thread_bytes(&self) -> usize {
        self.usage.lock().thread_bytes
    }

    pub(crate) fn reserve_temporarily(&self, bytes: usize, purpose: &str) -> Result<Reservation> {
        self.memory_pool.reserve(bytes, purpose)
    }

    /// Reserves `shared_bytes` until the job ends, and adds `thread_bytes` to the requirement of each thread.
    pub(crate) fn retain(&self, shared_bytes: usize, thread_bytes: usize, purpose: &str) -> Result<()> {
        let reservation = self.memory_pool.reserve(shared_bytes, purpose)?;
        let mut usage = self.usage.lock();
        usage.reservations.push(reservation);
        usage.thread_bytes += thread_bytes;
        Ok(())
    }
}

/// Has no memory limit.
impl Default for ExpressionMemory {
    fn default() -> Self {
        Self::new(&MemoryPool::new(usize::MAX, FaultInjector::default()))
    }
}

/// Returns an upper bound on the tokens of `text`: a run of digits, a word or a quoted literal is one, and so is any
/// other character.
fn count_tokens(text: &str) -> usize {
    let continues_token = |previous: &u8, next: &u8| {
        let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
        is_word_byte(previous) && is_word_byte(next) && (!previous.is_ascii_digit() || next.is_ascii_digit())
    };
    // An apostrophe in a quoted name or a comment starts no literal.
    let has_plain_literals = !text.contains(['"', '`', '[', '\\']) && !text.contains("--") && !text.contains("/*");
    let count_segment = |(index, segment): (usize, &str)| {
        if has_plain_literals && index % 2 == 1 { 1 } else { segment.as_bytes().chunk_by(continues_token).count() }
    };
    text.split('\'').enumerate().map(count_segment).sum()
}
