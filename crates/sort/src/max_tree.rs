//! An implicit tree of maximums over an array, which finds the last value before an index that reaches a minimum.

use spilljoin_common::MappedArray;

const FAN_OUT: usize = 16;
const FAN_OUT_BITS: usize = FAN_OUT.ilog2() as usize;
/// More than the number of levels of any tree.
const MAX_LEVEL_COUNT: usize = 10;

#[derive(Debug)]
pub(crate) struct MaxTree {
    /// The leaves, and then each level of maximums.
    pub values: MappedArray<u64>,
    /// The index at which each level starts, and the end of the last.
    level_starts: Vec<usize>,
}

impl MaxTree {
    /// Returns the number of values in a tree of `leaf_count` leaves.
    pub fn get_len(leaf_count: usize) -> usize {
        leaf_count + leaf_count / (FAN_OUT - 1) + MAX_LEVEL_COUNT
    }

    /// Creates a tree without leaves, which can grow to fill `values`.
    pub fn new(values: MappedArray<u64>) -> Self {
        Self { values, level_starts: Vec::new() }
    }

    /// Computes the levels above the first `leaf_count` values.
    pub fn index_leaves(&mut self, leaf_count: usize) {
        let Self { values, level_starts } = self;
        *level_starts = vec![0, leaf_count];
        while let [.., start, end] = level_starts[..]
            && end - start > FAN_OUT
        {
            let (children, parents) = values[start..].split_at_mut(end - start);
            for (parent, children) in parents.iter_mut().zip(children.chunks(FAN_OUT)) {
                *parent = children.iter().copied().fold(0, u64::max);
            }
            level_starts.push(end + (end - start).div_ceil(FAN_OUT));
        }
    }

    /// Returns the last index in `first..end` whose leaf is at least `minimum`.
    #[inline(never)]
    pub fn find_last(&self, first: usize, mut end: usize, minimum: u64) -> Option<usize> {
        let get_level = |level: usize| &self.values[self.level_starts[level]..self.level_starts[level + 1]];
        let find_in_node = |level: usize, start: usize, end: usize| {
            Some(start + get_level(level)[start..end].iter().rposition(|value| *value >= minimum)?)
        };
        let mut level = 0;
        let mut index = loop {
            if end << (FAN_OUT_BITS * level) <= first {
                return None;
            }
            let start = (end - 1) / FAN_OUT * FAN_OUT;
            match find_in_node(level, start, end) {
                Some(index) => break index,
                None => (end, level) = (start / FAN_OUT, level + 1),
            }
        };
        for level in (0..level).rev() {
            index = find_in_node(level, index * FAN_OUT, (index + 1) * FAN_OUT)?;
        }
        (index >= first).then_some(index)
    }
}
