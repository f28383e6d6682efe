//! A lazily filled map from the indexes of a vector's dictionary to the codes of a chunk's dictionary.

use spilljoin_common::dispatch_simd;
use spilljoin_types::DictionaryId;

use super::dictionary::NO_CODE;
use super::dictionary_budget::DictionaryBudget;

/// The id of a vector with more values is ignored.
pub const MAX_MAPPED_VALUES: usize = 1 << 16;

#[derive(Default)]
pub struct CodeMap {
    id: Option<DictionaryId>,
    /// For each index, its code or [`NO_CODE`].
    codes: Vec<u16>,
}

impl CodeMap {
    pub fn get_memory_bytes(&self) -> usize {
        size_of::<u16>() * self.codes.capacity()
    }

    /// Makes this the map of the dictionary `id`, which has `value_count` values. Returns false if `budget` is too small.
    pub fn try_select(&mut self, id: DictionaryId, value_count: usize, budget: &mut DictionaryBudget) -> bool {
        if self.id != Some(id) {
            if !budget.try_spend(size_of::<u16>() * value_count.saturating_sub(self.codes.capacity())) {
                return false;
            }
            self.id = Some(id);
            self.codes.clear();
            self.codes.reserve_exact(value_count);
            self.codes.resize(value_count, NO_CODE);
        }
        true
    }

    /// Fills `codes` for `indexes`. Returns false if some are [`NO_CODE`].
    pub fn map_indexes(&self, indexes: &[u32], codes: &mut [u16]) -> bool {
        for (code, index) in codes.iter_mut().zip(indexes) {
            *code = self.codes[*index as usize];
        }
        // A fold is vectorized, unlike a search that stops early.
        dispatch_simd(
            #[inline(always)]
            || codes.iter().fold(0, |max_code, code| max_code.max(*code)) != NO_CODE,
        )
    }

    pub fn insert_codes(&mut self, indexes: &[u32], codes: &[u16]) {
        indexes.iter().zip(codes).for_each(|(index, code)| self.codes[*index as usize] = *code);
    }
}
