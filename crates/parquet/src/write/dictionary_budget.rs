//! The limit on the growth of a row group's dictionaries and their lookup tables during one slice.

/// The memory into which the dictionaries of a row group may grow.
#[derive(Default)]
pub struct DictionaryBudget {
    /// The size up to which the values and the entries of every dictionary may each grow.
    pub guaranteed_bytes: usize,
    /// The memory that is left for any growth beyond that.
    pub spare_bytes: usize,
}

impl DictionaryBudget {
    /// Deducts `bytes` from the spare memory. Returns false if there is less.
    pub fn try_spend(&mut self, bytes: usize) -> bool {
        self.spare_bytes.checked_sub(bytes).map(|remaining_bytes| self.spare_bytes = remaining_bytes).is_some()
    }
}
