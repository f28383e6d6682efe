//! Selection vectors: the ascending indexes of the selected rows of a batch.

use spilljoin_common::dispatch_simd;
use spilljoin_types::{ColumnVector, MAX_VECTOR_ROWS, NULL_INDEX};

/// The selection of every row of a full batch.
pub(crate) static ALL_ROWS: [u32; MAX_VECTOR_ROWS] = {
    let (mut rows, mut row) = ([0; MAX_VECTOR_ROWS], 0);
    while row < MAX_VECTOR_ROWS {
        rows[row] = row as u32;
        row += 1;
    }
    rows
};

/// Keeps each row of `selection` whose entry in `results` satisfies `is_kept`.
#[inline(always)]
pub(crate) fn retain_rows<T: Copy>(selection: &mut Vec<u32>, results: &[T], is_kept: impl Fn(T) -> bool) {
    let (rows, mut kept_count) = (&mut selection[..], 0);
    dispatch_simd(
        #[inline(always)]
        || {
            // A bit mask keeps the tests free of branches, and the stores proportional to the rows that are kept.
            for (results, start) in results.chunks(u32::BITS as usize).zip((0..).step_by(u32::BITS as usize)) {
                let mut mask =
                    results.iter().zip(0..).fold(0, |mask, (result, bit)| mask | u32::from(is_kept(*result)) << bit);
                if mask == u32::MAX && kept_count == start {
                    kept_count += results.len();
                    continue;
                }
                while mask != 0 {
                    rows[kept_count] = rows[start + mask.trailing_zeros() as usize];
                    (mask, kept_count) = (mask & (mask - 1), kept_count + 1);
                }
            }
        },
    );
    selection.truncate(kept_count);
}

/// Sets `out` to `map(value)` for each selected row of a vector with these `values` and `indexes`, or to `null_result`.
#[inline(always)]
pub(super) fn map_values<V: Copy, T: Copy>(
    (values, indexes): (&[V], Option<&[u32]>),
    selection: &[u32],
    out: &mut [T],
    null_result: T,
    map: impl Fn(V) -> T,
) {
    let (Some(&first), Some(&last)) = (selection.first(), selection.last()) else { return };
    let range = Some(first as usize..last as usize + 1).filter(|range| range.len() == selection.len());
    let map_index = |index: u32| values.get(index as usize).map_or(null_result, |value| map(*value));
    dispatch_simd(
        #[inline(always)]
        || match (indexes, range) {
            (None, Some(range)) => out.iter_mut().zip(&values[range]).for_each(|(out, value)| *out = map(*value)),
            (None, None) => out.iter_mut().zip(selection).for_each(|(out, row)| *out = map_index(*row)),
            (Some(indexes), Some(range)) => {
                out.iter_mut().zip(&indexes[range]).for_each(|(out, index)| *out = map_index(*index))
            }
            (Some(indexes), None) => {
                out.iter_mut().zip(selection).for_each(|(out, row)| *out = map_index(indexes[*row as usize]))
            }
        },
    );
}

/// Selects rows of vectors without copying their values.
#[derive(Default)]
pub(crate) struct VectorSelector {
    index_buffers: Vec<Vec<u32>>,
}

impl VectorSelector {
    /// The memory for each vector.
    pub const VECTOR_BYTES: usize = MAX_VECTOR_ROWS * size_of::<u32>() + 2 * size_of::<ColumnVector<'_>>();

    /// Returns each of `vectors` with the rows that accompany it, if any do. These may repeat, or be [`NULL_INDEX`].
    pub fn select<'a>(
        &'a mut self,
        vectors: impl ExactSizeIterator<Item = (ColumnVector<'a>, Option<&'a [u32]>)>,
    ) -> Vec<ColumnVector<'a>> {
        self.index_buffers.resize(self.index_buffers.len().max(vectors.len()), Vec::new());
        let select_vector = |((vector, rows), buffer): ((ColumnVector<'a>, Option<&'a [u32]>), &'a mut Vec<u32>)| {
            let indexes = match (vector.indexes, rows) {
                _ if vector.values.count() == 0 => return ColumnVector::NULL,
                (Some(indexes), Some(rows)) => {
                    buffer.clear();
                    buffer.reserve_exact(MAX_VECTOR_ROWS);
                    buffer.extend(rows.iter().map(|row| *indexes.get(*row as usize).unwrap_or(&NULL_INDEX)));
                    Some(&buffer[..])
                }
                (indexes, rows) => indexes.or(rows),
            };
            ColumnVector { indexes, ..vector }
        };
        vectors.zip(&mut self.index_buffers).map(select_vector).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retain_rows_keeps_the_order_across_mask_boundaries() {
        for (row_count, modulus) in [(0, 1), (31, 1), (64, 1), (100, 3), (100, 70)] {
            let mut selection = ALL_ROWS[..row_count].to_vec();
            let is_kept = |row: u32| modulus == 1 || row % modulus != modulus - 1;
            retain_rows(&mut selection, &ALL_ROWS[..row_count], is_kept);
            assert_eq!(selection, Vec::from_iter((0..row_count as u32).filter(|row| is_kept(*row))));
        }
    }
}
