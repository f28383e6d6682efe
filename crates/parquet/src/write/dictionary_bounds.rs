//! Bounds on the values of a dictionary-encoded page, from a range of the dictionary's entries.
//!
//! Codes are assigned in order of first use, so a page of sorted values uses a narrow range of them.

use spilljoin_common::dispatch_simd;

use super::dictionary::DictionaryEncoder;
use super::plain::PlainStrings;
use super::statistics::Statistics;
use crate::primitive_type::PrimitiveType;

/// A page reads the entries of earlier pages again only if it has at least this many codes for each.
const CODES_PER_RESCANNED_ENTRY: usize = 64;

/// The bounds of the entries that a chunk's earlier pages added to its dictionary.
#[derive(Default)]
pub struct DictionaryBounds {
    entry_count: usize,
    statistics: Statistics,
}

impl DictionaryBounds {
    /// Returns conservative bounds for the next page, which has `codes`. The dictionary must have no unused entries.
    pub fn find_page_bounds(
        &mut self,
        primitive: &PrimitiveType,
        dictionary: &DictionaryEncoder,
        codes: &[u16],
    ) -> Statistics {
        let mut page = Statistics::default();
        if codes.is_empty() {
            return page;
        }
        let (min, max) = dispatch_simd(
            #[inline(always)]
            || codes.iter().fold((u16::MAX, 0), |(min, max), code| (min.min(*code), max.max(*code))),
        );
        let (start, end) = (usize::from(min), usize::from(max) + 1);
        let old_entries = start.min(self.entry_count)..end.min(self.entry_count);
        if end > self.entry_count {
            page.update(primitive, dictionary.get_plain(self.entry_count..end, primitive.width));
            self.entry_count = end;
            self.statistics.merge(&page);
        }
        if old_entries.len() <= codes.len().div_ceil(CODES_PER_RESCANNED_ENTRY) {
            page.update(primitive, dictionary.get_plain(old_entries, primitive.width));
        } else {
            page.merge(&self.statistics);
        }
        page
    }

    /// Returns the bounds of the strings that have `codes`, for a dictionary of categories, which may be unused.
    pub fn find_exact_bounds(dictionary: &DictionaryEncoder, codes: &[u16]) -> Statistics {
        let (mut is_used, mut page) = (vec![false; dictionary.len()], Statistics::default());
        codes.iter().for_each(|code| is_used[usize::from(*code)] = true);
        let strings = PlainStrings(dictionary.get_plain(0..dictionary.len(), None)).zip(is_used);
        page.add_strings(strings.filter_map(|(string, is_used)| is_used.then_some(string)));
        page
    }
}
