//! Deletion vectors: the deleted rows of a data file, as a Roaring bitmap.

use std::ops::Range;
use std::sync::Arc;

use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use roaring::RoaringTreemap;
use spilljoin_common::{Error, MemoryPool, Reservation, Result};
use url::Url;

use crate::engine::LogEngine;
use crate::error::summarize_cause;

const PURPOSE: &str = "holding the deletion vectors";
/// The memory of a bitmap as a multiple of its serialized size, if each container has one row.
const MAX_EXPANSION: usize = 8;
/// The memory of a container, excluding its rows, and of a bitmap, excluding its containers.
const CONTAINER_BYTES: usize = 72;
const BITMAP_BYTES: usize = 512;
/// The number of row indexes that one container covers.
const CONTAINER_ROWS: u64 = 1 << 16;

/// The 0-based indexes of the deleted rows of one data file.
pub struct DeletionVector {
    rows: RoaringTreemap,
    _reservation: Reservation,
}

impl DeletionVector {
    /// Reads the vector of `descriptor`, in the table that the kernel knows as `root_url`.
    pub(crate) fn read(
        descriptor: &DeletionVectorDescriptor,
        root_url: &Url,
        engine: &LogEngine,
        memory_pool: &MemoryPool,
    ) -> Result<Self> {
        // The kernel checks the declared size of a stored vector, but not that of an inline one.
        let stored_bytes = (descriptor.size_in_bytes as usize).max(descriptor.path_or_inline_dv.len());
        let mut reservation = memory_pool.reserve(BITMAP_BYTES + MAX_EXPANSION * stored_bytes, PURPOSE)?;
        let rows = descriptor.read(Arc::new(engine.clone()), root_url).map_err(create_damage_error)?;
        if rows.len() != descriptor.cardinality.cast_unsigned() {
            let (row_count, cardinality) = (rows.len(), descriptor.cardinality);
            return Err(create_damage_error(format!("it has {row_count} rows, and the log says {cardinality}")));
        }
        let container_count = rows.max().map_or(0, |row| row / CONTAINER_ROWS + 1).min(rows.len());
        reservation.shrink_to(BITMAP_BYTES + stored_bytes + CONTAINER_BYTES * container_count as usize);
        Ok(Self { rows, _reservation: reservation })
    }

    /// Returns the number of deleted rows.
    pub fn count_rows(&self) -> u64 {
        self.rows.len()
    }

    /// Returns the deleted rows within `range`, in ascending order.
    pub fn list_rows(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let mut rows = self.rows.iter();
        rows.advance_to(range.start);
        rows.take_while(move |row| *row < range.end)
    }
}

fn create_damage_error(cause: impl std::fmt::Display) -> Error {
    Error::data(format!("the deletion vector of this file is damaged: {}", summarize_cause(cause)))
        .remedy("restore the deletion vector, or read another version with --table-version")
}
