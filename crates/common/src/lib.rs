//! Errors, the memory pool, cancellation, worker threads and SIMD helpers.

mod builder;
mod cancellation;
mod copy;
mod error;
mod faults;
mod keyword_enum;
mod mapped_array;
mod memory_pool;
mod search;
mod sequencer;
mod simd;
mod size;
mod threads;

pub use cancellation::CancellationToken;
pub use copy::{append_slices, copy_slices};
pub use error::{Error, ErrorKind, Result, format_for_message};
pub use faults::{FaultInjector, Operation};
pub use mapped_array::{MappedArray, load_into_cache, prefetch};
pub use memory_pool::{MemoryPool, Reservation};
pub use search::{are_bytes_equal, has_matching_byte};
pub use sequencer::Sequencer;
pub use simd::{combine_digits, dispatch_simd};
pub use size::{GIB, KIB, MIB, Size};
pub use threads::{STACK_BYTES, get_core_count, run_parallel};
