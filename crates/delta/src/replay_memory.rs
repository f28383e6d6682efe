//! Accounts for the kernel's set of seen files, which has an entry for each file action of each replayed commit.

use std::sync::Arc;

use delta_kernel::arrow::array::{Array, AsArray, RecordBatch, StructArray};
use parking_lot::Mutex;
use spilljoin_common::{MemoryPool, Reservation, Result};

use crate::LOG_PURPOSE;

const PURPOSE: &str = "the set of files in the Delta Lake log";
/// A slot of the set: a path, an optional deletion vector id and a control byte.
const SLOT_BYTES: usize = 2 * size_of::<String>() + 1;
/// The allocator's header and padding of a string.
const STRING_OVERHEAD_BYTES: usize = 24;

/// Covers what stays resident after a log is read: the freed strings of the set, whose pages the
/// allocator keeps for later use. Clones share the reservation.
#[derive(Clone)]
pub struct ResidentMemory(Arc<Mutex<Reservation>>);

impl ResidentMemory {
    pub(crate) fn new(memory_pool: &MemoryPool) -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(memory_pool.reserve(0, LOG_PURPOSE)?))))
    }
}

/// The size of the set in one replay.
pub(crate) struct ReplayMemory {
    entry_count: usize,
    string_bytes: usize,
    table_reservation: Reservation,
    resident_memory: ResidentMemory,
}

impl ReplayMemory {
    pub fn new(resident_memory: &ResidentMemory, memory_pool: &MemoryPool) -> Result<Self> {
        let table_reservation = memory_pool.reserve(0, PURPOSE)?;
        Ok(Self { entry_count: 0, string_bytes: 0, table_reservation, resident_memory: resident_memory.clone() })
    }

    /// Reserves what `batch` will add to the set. Only the replay of a commit adds to it, and only that reads `remove`.
    pub fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let get_actions = |name: &str| batch.column_by_name(name)?.as_struct_opt();
        let (Some(adds), Some(removes)) = (get_actions("add"), get_actions("remove")) else { return Ok(()) };
        for actions in [adds, removes] {
            let deletion_vectors = actions.column_by_name("deletionVector").and_then(|column| column.as_struct_opt());
            self.entry_count += actions.len() - actions.null_count();
            // The id of a deletion vector is formatted in a buffer that doubles.
            self.string_bytes += measure_strings(actions, "path")
                + 2 * deletion_vectors.map_or(0, |vectors| measure_strings(vectors, "pathOrInlineDv"));
        }
        // The table is at most seven eighths full, and has its previous size as well while it doubles.
        let slot_count = (self.entry_count * 8).div_ceil(7).next_power_of_two();
        self.table_reservation.grow_to(slot_count * SLOT_BYTES * 3 / 2, PURPOSE)?;
        self.resident_memory.0.lock().grow_to(self.string_bytes, PURPOSE)
    }
}

/// Returns the heap memory of a copy of each value of the field `name` of `parent`.
fn measure_strings(parent: &StructArray, name: &str) -> usize {
    let Some(strings) = parent.column_by_name(name).and_then(|column| column.as_string_opt::<i32>()) else { return 0 };
    strings.value_data().len() + STRING_OVERHEAD_BYTES * (strings.len() - strings.null_count())
}
