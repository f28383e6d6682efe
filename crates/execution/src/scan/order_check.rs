//! Incremental check of whether the keys of each file are sorted.

use spilljoin_common::{append_slices, are_bytes_equal};
use spilljoin_sort::KeyOrder;
use spilljoin_types::RowId;

/// The orders in which a presorted file may be.
const CANDIDATE_ORDERS: [KeyOrder; 2] = [KeyOrder::Bytes, KeyOrder::Number];

/// Receives keys in table order. Each file is checked independently.
#[derive(Clone, Default)]
pub(crate) struct OrderCheck {
    file_index: Option<usize>,
    pub last_key: Vec<u8>,
    /// The prefix of `last_key` in each candidate order.
    last_prefixes: [u64; 2],
    /// The first row that violates each candidate order.
    violations: [Option<RowId>; 2],
}

impl OrderCheck {
    /// Returns a check of `order` only.
    pub fn for_order(order: KeyOrder) -> Self {
        Self { violations: CANDIDATE_ORDERS.map(|other| (other != order).then_some(RowId(0))), ..Self::default() }
    }

    /// Returns a check, for later rows, of the orders that this one has not ruled out.
    pub fn create_continuation(&self) -> Self {
        Self { violations: self.violations, ..Self::default() }
    }

    #[inline(always)]
    pub fn add_key(&mut self, file_index: usize, key: &[u8], get_row_id: impl Fn() -> RowId) {
        let is_same_file = self.file_index.replace(file_index) == Some(file_index);
        if is_same_file && are_bytes_equal(key, &self.last_key) {
            return;
        }
        for (index, order) in CANDIDATE_ORDERS.into_iter().enumerate() {
            if self.violations[index].is_none() {
                let prefix = order.get_prefix(key);
                let last_prefix = std::mem::replace(&mut self.last_prefixes[index], prefix);
                if is_same_file && prefix.cmp(&last_prefix).then_with(|| order.compare(key, &self.last_key)).is_lt() {
                    self.violations[index] = Some(get_row_id());
                }
            }
        }
        self.last_key.clear();
        append_slices(&mut self.last_key, [key]);
    }

    /// Continues with the state of `later`, whose first key was just added to this check.
    pub fn append(&mut self, later: Self) {
        *self = Self { violations: [0, 1].map(|index| self.violations[index].or(later.violations[index])), ..later };
    }

    /// Returns the orders that no key has violated.
    pub fn list_valid_orders(&self) -> impl Iterator<Item = KeyOrder> {
        CANDIDATE_ORDERS.into_iter().zip(self.violations).filter(|(_, row)| row.is_none()).map(|(order, _)| order)
    }

    /// Returns the row that violated the last valid order, if none is left.
    pub fn find_unsorted_row(&self) -> Option<RowId> {
        self.violations[0].zip(self.violations[1]).map(|(first, second)| first.max(second))
    }
}
