//! Dictionary encoder for a column chunk: an open-addressing hash table with linear probing and a size limit. A direct
//! table caches the codes of a narrow range of integers.

use std::ops::Range;

use spilljoin_common::{KIB, MIB, are_bytes_equal};
use xxhash_rust::xxh3::xxh3_64;

use super::dictionary_budget::DictionaryBudget;
use super::plain::PlainStrings;
use super::statistics::find_min_max;

/// Marks an empty slot. No entry has this code.
pub const NO_CODE: u16 = u16::MAX;
const MAX_ENTRIES: usize = NO_CODE as usize;
/// A reader holds the dictionary of every column that it reads, so a larger one would raise its memory.
const MAX_PLAIN_BYTES: usize = 2 * MIB;
const MIN_ENTRY_CAPACITY: usize = 64;
/// A low load factor avoids collisions, and so branch mispredictions.
const SLOTS_PER_ENTRY: usize = 4;
const ENTRY_BYTES: usize = size_of::<(u64, u32)>();
/// Flag in a key that is a hash of its value. Short values are their own keys.
const HASHED: u64 = 1 << 63;
/// A direct table is built if the range of a page's integers is at most this multiple of their count.
const MAX_RANGE_PER_VALUE: u64 = 2;
const MAX_DIRECT_RANGE: u64 = 64 * KIB as u64;

#[derive(Default)]
pub struct DictionaryEncoder {
    /// The entries in the plain encoding.
    plain: Vec<u8>,
    /// For each entry, its key and the offset of its value in `plain`.
    entries: Vec<(u64, u32)>,
    slots: Vec<u16>,
    /// The code of each integer from `direct_base` on, or [`NO_CODE`] if it has not been looked up.
    direct_codes: Vec<u16>,
    direct_base: i64,
    /// Number of values encoded, including repeats.
    value_count: usize,
    /// Number of entries that are allowed even if they have not repeated yet.
    expected_entry_count: usize,
    has_fallen_back: bool,
}

#[inline(always)]
fn get_home_slot(key: u64, slots: usize) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - slots.trailing_zeros())) as usize
}

#[inline(always)]
fn get_string_key(string: &[u8], start: u64) -> u64 {
    match string.len() {
        len @ ..8 => start | (len as u64) << 56,
        len => xxh3_64(string) << 16 | len as u64 & 0xffff | HASHED,
    }
}

impl DictionaryEncoder {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether it has rejected a value. It then keeps its entries, and must not encode again.
    pub fn has_fallen_back(&self) -> bool {
        self.has_fallen_back
    }

    /// Returns the size of the entries in the plain encoding.
    pub fn get_plain_bytes(&self) -> usize {
        self.plain.len()
    }

    /// Returns its memory, including that of the page that it will become.
    pub fn get_memory_bytes(&self) -> usize {
        let table_bytes = size_of::<u16>() * (self.slots.capacity() + self.direct_codes.capacity());
        self.plain.capacity() + self.plain.len() + self.entries.capacity() * ENTRY_BYTES + table_bytes
    }

    /// Returns the entries with `codes` in the plain encoding. They have a fixed `width` or else length prefixes.
    pub fn get_plain(&self, codes: Range<usize>, width: Option<usize>) -> &[u8] {
        let prefix_bytes = if width.is_none() { size_of::<u32>() } else { 0 };
        let get_offset = |code: usize| self.entries.get(code).map(|(_, offset)| *offset as usize - prefix_bytes);
        let [start, end] = [codes.start, codes.end].map(|code| get_offset(code).unwrap_or(self.plain.len()));
        &self.plain[start..end]
    }

    pub fn into_plain(self) -> Vec<u8> {
        self.plain
    }

    /// Allows `entry_count` entries before any repeats, because values come from a dictionary of that size.
    pub fn expect_entries(&mut self, entry_count: usize) {
        self.expected_entry_count = self.expected_entry_count.max(entry_count);
    }

    /// Counts values whose codes the caller caches.
    pub fn count_values(&mut self, value_count: usize) {
        self.value_count += value_count;
    }

    /// Frees the lookup tables, and all but the first `entry_count` entries.
    fn fall_back(&mut self, entry_count: usize, width: Option<usize>) {
        self.plain.truncate(self.get_plain(0..entry_count, width).len());
        self.entries.truncate(entry_count);
        self.entries.shrink_to_fit();
        self.plain.shrink_to_fit();
        (self.slots, self.direct_codes, self.has_fallen_back) = (Vec::new(), Vec::new(), true);
    }

    /// Fills `codes` for the values in `plain`, which have a fixed `width` or else length prefixes.
    ///
    /// Returns false, and falls back, if fewer than half of all values would be repeats or `budget` is too small.
    pub fn encode(
        &mut self,
        plain: &[u8],
        width: Option<usize>,
        budget: &mut DictionaryBudget,
        codes: &mut [u16],
    ) -> bool {
        let initial_count = self.len();
        self.count_values(codes.len());
        let encoded = match width {
            Some(4) => self.encode_integers(plain.as_chunks().0, i32::from_le_bytes, budget, codes),
            Some(8) => self.encode_integers(plain.as_chunks().0, i64::from_le_bytes, budget, codes),
            _ => self.encode_hashed(plain, width, budget, codes),
        };
        if encoded.is_none() {
            self.fall_back(initial_count, width);
        }
        encoded.is_some()
    }

    /// Inserts the strings in `plain`, in order, as the first entries of an empty dictionary.
    pub fn add_categories(&mut self, plain: &[u8]) {
        let mut codes = vec![0; PlainStrings(plain).count()];
        self.expect_entries(codes.len());
        let mut budget = DictionaryBudget { guaranteed_bytes: usize::MAX, spare_bytes: 0 };
        self.encode_hashed(plain, None, &mut budget, &mut codes);
    }

    #[inline(never)]
    fn encode_integers<const WIDTH: usize, T: Ord + Copy + Into<i128>>(
        &mut self,
        values: &[[u8; WIDTH]],
        decode: impl Fn([u8; WIDTH]) -> T,
        budget: &mut DictionaryBudget,
        codes: &mut [u16],
    ) -> Option<()> {
        let get_offset = |bytes: &[u8; WIDTH], base: i64| (decode(*bytes).into() as i64).wrapping_sub(base) as usize;
        let ends = [values.first()?, values.last()?];
        if ends.iter().any(|bytes| get_offset(bytes, self.direct_base) >= self.direct_codes.len()) {
            let (min, max) = find_min_max(values.as_flattened(), &decode)?;
            if !self.try_reset_direct_table(min as i64, max as i64, values.len(), budget) {
                return self.encode_hashed(values.as_flattened(), Some(WIDTH), budget, codes);
            }
        }
        let (mut table, base) = (std::mem::take(&mut self.direct_codes), self.direct_base);
        for (bytes, code) in values.iter().zip(codes) {
            let offset = get_offset(bytes, base);
            *code = table.get(offset).copied().unwrap_or(NO_CODE);
            if *code == NO_CODE {
                std::hint::cold_path();
                let mut found = [0];
                self.encode_hashed(bytes, Some(WIDTH), budget, &mut found)?;
                *code = found[0];
                table.get_mut(offset).into_iter().for_each(|cached_code| *cached_code = *code);
            }
        }
        self.direct_codes = table;
        Some(())
    }

    /// Makes the direct table an empty one that covers `min..=max`, if its cost is amortized over `value_count` lookups.
    fn try_reset_direct_table(
        &mut self,
        min: i64,
        max: i64,
        value_count: usize,
        budget: &mut DictionaryBudget,
    ) -> bool {
        let range = max.abs_diff(min);
        if range > MAX_DIRECT_RANGE.min(MAX_RANGE_PER_VALUE * value_count as u64) {
            return false;
        }
        let margin = range as usize / 8;
        let len = range as usize + 1 + 2 * margin;
        if !budget.try_spend(size_of::<u16>() * len.saturating_sub(self.direct_codes.capacity())) {
            return false;
        }
        self.direct_base = min.wrapping_sub(margin as i64);
        self.direct_codes.clear();
        self.direct_codes.reserve_exact(len);
        self.direct_codes.resize(len, NO_CODE);
        true
    }

    fn encode_hashed(
        &mut self,
        plain: &[u8],
        width: Option<usize>,
        budget: &mut DictionaryBudget,
        codes: &mut [u16],
    ) -> Option<()> {
        if self.slots.is_empty() {
            self.grow_table(MIN_ENTRY_CAPACITY);
        }
        match width {
            Some(4) => {
                let values = plain.as_chunks().0.iter().map(|bytes| (u32::from_le_bytes(*bytes).into(), &bytes[..]));
                self.encode_values::<false, false>(values, budget, codes)
            }
            Some(8) => {
                let values = plain.as_chunks().0.iter().map(|bytes| (u64::from_le_bytes(*bytes), &bytes[..]));
                self.encode_values::<false, false>(values, budget, codes)
            }
            Some(width) => {
                let values = plain.chunks(width).map(|bytes| (xxh3_64(bytes) | HASHED, bytes));
                self.encode_values::<true, false>(values, budget, codes)
            }
            None => {
                let values = PlainStrings(plain).map(|(string, start)| (get_string_key(string, start), string));
                self.encode_values::<true, true>(values, budget, codes)
            }
        }
    }

    #[inline(never)]
    fn encode_values<'a, const MAY_HASH: bool, const HAS_LENGTH: bool>(
        &mut self,
        values: impl Iterator<Item = (u64, &'a [u8])>,
        budget: &mut DictionaryBudget,
        codes: &mut [u16],
    ) -> Option<()> {
        for ((key, value), code) in values.zip(codes) {
            let mut slot = get_home_slot(key, self.slots.len());
            *code = loop {
                let code = self.slots[slot];
                let Some(&(entry_key, start)) = self.entries.get(usize::from(code)) else {
                    break self.insert(slot, key, value, HAS_LENGTH, budget)?;
                };
                if entry_key == key
                    && (!MAY_HASH || key < HASHED || self.is_entry_equal(start as usize, value, HAS_LENGTH))
                {
                    break code;
                }
                slot = (slot + 1) & (self.slots.len() - 1);
            };
        }
        Some(())
    }

    #[inline(always)]
    fn is_entry_equal(&self, start: usize, value: &[u8], has_length: bool) -> bool {
        (!has_length || self.plain[start - 4..start] == (value.len() as u32).to_le_bytes())
            && self.plain.get(start..start + value.len()).is_some_and(|entry| are_bytes_equal(entry, value))
    }

    /// Adds an entry at the empty `slot`, and returns its code. Returns `None` if it would exceed a limit.
    #[inline(never)]
    fn insert(
        &mut self,
        slot: usize,
        key: u64,
        value: &[u8],
        has_length: bool,
        budget: &mut DictionaryBudget,
    ) -> Option<u16> {
        let (code, plain_bytes) = (self.len(), self.plain.len() + size_of::<u32>() + value.len());
        if code >= MAX_ENTRIES.min(self.expected_entry_count + self.value_count / 2 + 1) {
            return None;
        }
        if plain_bytes > self.plain.capacity() {
            let capacity = plain_bytes.next_power_of_two();
            // The new buffer coexists with the old one, and later with the dictionary page.
            let is_allowed = plain_bytes <= budget.guaranteed_bytes
                || (capacity <= MAX_PLAIN_BYTES && budget.try_spend(2 * capacity - self.plain.capacity()));
            is_allowed.then(|| self.plain.reserve_exact(capacity - self.plain.len()))?;
        }
        let is_table_full = SLOTS_PER_ENTRY * code == self.slots.len();
        if is_table_full && code * ENTRY_BYTES >= budget.guaranteed_bytes {
            budget.try_spend(code * (2 * ENTRY_BYTES + SLOTS_PER_ENTRY * size_of::<u16>())).then_some(())?;
        }
        if is_table_full {
            self.entries.reserve_exact(code);
        }
        if has_length {
            self.plain.extend_from_slice(&(value.len() as u32).to_le_bytes());
        }
        self.slots[slot] = code as u16;
        self.entries.push((key, self.plain.len() as u32));
        self.plain.extend_from_slice(value);
        if is_table_full {
            self.grow_table(2 * code);
        }
        Some(code as u16)
    }

    /// Rebuilds the hash table with slots for `entry_capacity` entries.
    fn grow_table(&mut self, entry_capacity: usize) {
        let slot_count = SLOTS_PER_ENTRY * entry_capacity;
        self.slots = Vec::new();
        self.slots.resize(slot_count, NO_CODE);
        for (code, (key, _)) in self.entries.iter().enumerate() {
            let mut slot = get_home_slot(*key, slot_count);
            while self.slots[slot] != NO_CODE {
                slot = (slot + 1) & (slot_count - 1);
            }
            self.slots[slot] = code as u16;
        }
    }
}
