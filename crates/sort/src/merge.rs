//! K-way merge with a loser tree (tournament tree).

use std::hint::select_unpredictable;

use spilljoin_common::{Result, are_bytes_equal};
use spilljoin_types::Record;

use crate::order::read_leading_bytes;
use crate::{END_PREFIX, NULL_PREFIX, SortOrder};

/// A position in a sorted sequence of records. Records with null keys may occur anywhere in it.
pub trait Cursor {
    /// Returns the current record's prefix: [`END_PREFIX`] at the end, and [`NULL_PREFIX`] if its key is null.
    fn prefix(&self) -> u64;

    /// Returns the current record. It must not be called at the end.
    fn record(&self) -> Record<'_>;

    /// Moves to the next record.
    fn advance(&mut self) -> Result<()>;
}

/// A cursor's index, and the prefix of its current record.
#[derive(Clone, Copy)]
struct HeadEntry {
    prefix: u64,
    cursor: usize,
}

/// A stable merge of several cursors: equal records are returned in cursor order.
pub struct Merger<C> {
    cursors: Vec<C>,
    order: SortOrder,
    /// The loser of the comparison at each inner node. Node `n` has the children `2n` and `2n + 1`; cursors are the
    /// leaves.
    losers: Vec<HeadEntry>,
    winner: HeadEntry,
    /// For each cursor, the first 16 bytes of its record's secondary sort key. Empty if the order has none.
    secondary_prefixes: Vec<u128>,
}

impl<C: Cursor> Merger<C> {
    /// Merges `cursors`, each of which is sorted by `order`.
    pub fn new(cursors: Vec<C>, order: SortOrder) -> Self {
        let sentinel = HeadEntry { prefix: END_PREFIX, cursor: 0 };
        let secondary_prefixes =
            cursors.iter().filter_map(|cursor| Some(get_secondary_prefix(cursor, order.secondary_sort_key?))).collect();
        let mut merger =
            Self { losers: vec![sentinel; cursors.len()], cursors, order, winner: sentinel, secondary_prefixes };
        if !merger.cursors.is_empty() {
            merger.winner = merger.build_subtree(1);
        }
        merger
    }

    /// Fills in the losers of the subtree at `node`, and returns its winner.
    fn build_subtree(&mut self, node: usize) -> HeadEntry {
        if let Some(cursor) = node.checked_sub(self.cursors.len()) {
            return HeadEntry { prefix: self.cursors[cursor].prefix(), cursor };
        }
        let (a, b) = (self.build_subtree(2 * node), self.build_subtree(2 * node + 1));
        let (winner, loser) = if self.precedes(a, b) { (a, b) } else { (b, a) };
        self.losers[node] = loser;
        winner
    }

    #[inline(always)]
    fn precedes(&self, a: HeadEntry, b: HeadEntry) -> bool {
        if a.prefix == b.prefix { self.precedes_with_equal_prefix(a, b) } else { a.prefix < b.prefix }
    }

    #[inline(always)]
    fn precedes_with_equal_prefix(&self, a: HeadEntry, b: HeadEntry) -> bool {
        if a.prefix == END_PREFIX || a.prefix == NULL_PREFIX {
            return a.cursor < b.cursor;
        }
        let records = (self.cursors[a.cursor].record(), self.cursors[b.cursor].record());
        if are_bytes_equal(records.0.key(), records.1.key()) {
            match (self.secondary_prefixes.get(a.cursor), self.secondary_prefixes.get(b.cursor)) {
                (Some(left), Some(right)) if left != right => return left < right,
                (None, _) => return a.cursor < b.cursor,
                _ => {}
            }
        }
        self.order.compare(records.0, records.1).then(a.cursor.cmp(&b.cursor)).is_lt()
    }

    /// Repeats the comparisons from the winner's leaf to the root, after its cursor has advanced.
    #[inline(always)]
    fn update_tree(&mut self) {
        let cursor = self.winner.cursor;
        let mut candidate = HeadEntry { prefix: self.cursors[cursor].prefix(), cursor };
        if let Some(field_index) = self.order.secondary_sort_key {
            self.secondary_prefixes[cursor] = get_secondary_prefix(&self.cursors[cursor], field_index);
        }
        let mut node = (cursor + self.cursors.len()) / 2;
        while node > 0 {
            let stored = self.losers[node];
            // The result is random, so a branch here would be mispredicted half of the time.
            let should_swap = self.precedes(stored, candidate);
            self.losers[node].prefix = select_unpredictable(should_swap, candidate.prefix, stored.prefix);
            self.losers[node].cursor = select_unpredictable(should_swap, candidate.cursor, stored.cursor);
            candidate.prefix = select_unpredictable(should_swap, stored.prefix, candidate.prefix);
            candidate.cursor = select_unpredictable(should_swap, stored.cursor, candidate.cursor);
            node /= 2;
        }
        self.winner = candidate;
    }

    /// Returns the sort order.
    #[inline(always)]
    pub fn order(&self) -> SortOrder {
        self.order
    }

    /// Returns whether the current record has `prefix` and `key`.
    #[inline(always)]
    pub fn is_at_key(&self, prefix: u64, key: &[u8]) -> bool {
        self.winner.prefix == prefix && are_bytes_equal(self.record().key(), key)
    }

    /// Advances from a record with `prefix` and `key`, and returns whether the next record has them too.
    #[inline(always)]
    pub fn advance_in_key_group(&mut self, prefix: u64, key: &[u8]) -> Result<bool> {
        let cursor = &mut self.cursors[self.winner.cursor];
        cursor.advance()?;
        if cursor.prefix() == prefix
            && self.order.secondary_sort_key.is_none()
            && are_bytes_equal(cursor.record().key(), key)
        {
            return Ok(true);
        }
        self.update_tree();
        Ok(self.is_at_key(prefix, key))
    }

    /// Returns the cursors, so that the caller can read their accumulated state.
    pub fn into_cursors(self) -> Vec<C> {
        self.cursors
    }
}

#[inline(always)]
fn get_secondary_prefix(cursor: &impl Cursor, field_index: usize) -> u128 {
    let secondary_key = if cursor.prefix() == END_PREFIX { &[] } else { cursor.record().payload_field(field_index) };
    u128::from(read_leading_bytes(secondary_key)) << 64
        | u128::from(read_leading_bytes(secondary_key.get(8..).unwrap_or_default()))
}

impl<C: Cursor> Cursor for Merger<C> {
    #[inline(always)]
    fn prefix(&self) -> u64 {
        self.winner.prefix
    }

    #[inline(always)]
    fn record(&self) -> Record<'_> {
        self.cursors[self.winner.cursor].record()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        self.cursors[self.winner.cursor].advance()?;
        self.update_tree();
        Ok(())
    }
}
