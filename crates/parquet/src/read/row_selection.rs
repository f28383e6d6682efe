//! The rows of a row group that a filter has selected.

use std::ops::Range;

/// The selected rows of one window of a row group, and how many of them have been read.
#[derive(Debug, Default)]
pub struct RowSelection {
    pub window: Range<u64>,
    /// The ascending offsets of the selected rows in `window`.
    pub offsets: Vec<u32>,
    pub consumed_count: usize,
}

impl RowSelection {
    /// Moves the window to the `row_count` rows from `first_row` on, and selects none of them.
    pub fn select_none(&mut self, first_row: u64, row_count: usize) {
        (self.window, self.consumed_count) = (first_row..first_row + row_count as u64, 0);
        self.offsets.clear();
    }

    /// Like [`Self::select_none`], but selects all of them.
    pub fn select_all(&mut self, first_row: u64, row_count: usize) {
        self.select_none(first_row, row_count);
        self.offsets.extend(0..row_count as u32);
    }

    pub fn get_unconsumed(&self) -> &[u32] {
        &self.offsets[self.consumed_count..]
    }

    /// Returns the first row that is neither consumed nor rejected, which may be the end of the window.
    pub fn get_next_row(&self) -> u64 {
        self.get_unconsumed().first().map_or(self.window.end, |offset| self.window.start + u64::from(*offset))
    }
}
