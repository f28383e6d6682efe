//! The options that determine a plan.

mod enums;
mod output;
mod step;
mod tuning;

pub use enums::{How, Keep, Order, Strategy, Validate};
pub use output::Output;
use spilljoin_storage::RuntimeEnv;
pub use step::Step;
pub(crate) use step::create_missing_key_error;
pub use tuning::{SpillCompression, Tuning};

/// The resources and settings that physical planning takes into account.
#[derive(Clone, Copy)]
pub struct PlannerOptions<'a> {
    /// The memory pool and the thread limit.
    pub env: &'a RuntimeEnv,
    /// Overrides for tests.
    pub tuning: &'a Tuning,
    /// The strategy that the user requested for every join.
    pub strategy: Strategy,
    /// Whether the user set the thread count, in which case small inputs use that many threads too.
    pub has_explicit_thread_count: bool,
    /// When spill blocks are compressed.
    pub spill_compression: SpillCompression,
    /// The largest uncompressed spill that the page cache and the temporary directory hold comfortably.
    pub max_raw_spill_bytes: u64,
}
