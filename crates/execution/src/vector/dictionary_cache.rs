//! Evaluates a function of one column once for each entry of its dictionary.

use spilljoin_common::{MemoryPool, Reservation};
use spilljoin_types::{ColumnBatch, ColumnVector, DictionaryId, MAX_VECTOR_ROWS};

use super::selection::{ALL_ROWS, map_values};

/// The results of one function for the entries of the latest dictionary.
pub(super) struct DictionaryCache<T> {
    /// The column that the function reads; `None` if it reads several, or must not see values that no row has.
    column: Option<usize>,
    dictionary_id: Option<DictionaryId>,
    results: Vec<T>,
    null_result: T,
    pool: MemoryPool,
    reservation: Option<Reservation>,
}

impl<T: Copy + Default> DictionaryCache<T> {
    /// Creates the cache of a function that reads `columns`. It caches only what fits in `pool`.
    pub fn new(columns: &[usize], can_fail: bool, pool: &MemoryPool) -> Self {
        Self {
            column: columns.first().copied().filter(|first| !can_fail && columns.iter().all(|other| other == first)),
            dictionary_id: None,
            results: Vec::new(),
            null_result: T::default(),
            pool: pool.clone(),
            reservation: None,
        }
    }

    /// Sets `out` to the result for each row in `selection`. `compute` does the same, for any batch.
    #[inline]
    pub fn evaluate(
        &mut self,
        batch: &ColumnBatch<'_>,
        selection: &[u32],
        out: &mut Vec<T>,
        mut compute: impl FnMut(&ColumnBatch<'_>, &[u32], &mut [T]),
    ) {
        out.resize(selection.len(), T::default());
        let Some(column) = self.column.filter(|column| batch.vectors[*column].dictionary_id.is_some()) else {
            return compute(batch, selection, out);
        };
        let vector = batch.vectors[column];
        if self.dictionary_id != vector.dictionary_id && !self.try_fill_cache(column, vector, &mut compute) {
            return compute(batch, selection, out);
        }
        map_values((&self.results, vector.indexes), selection, out, self.null_result, |result| result);
    }

    #[inline(never)]
    fn try_fill_cache(
        &mut self,
        column: usize,
        dictionary: ColumnVector<'_>,
        compute: &mut impl FnMut(&ColumnBatch<'_>, &[u32], &mut [T]),
    ) -> bool {
        let entry_count = dictionary.values.count();
        if self.results.capacity() < entry_count {
            (self.results, self.reservation, self.dictionary_id) = (Vec::new(), None, None);
            self.reservation = self.pool.try_reserve(entry_count * size_of::<T>());
            if self.reservation.is_none() {
                return false;
            }
            self.results.reserve_exact(entry_count);
        }
        self.results.resize(entry_count, T::default());
        let mut vectors = vec![ColumnVector::NULL; column + 1];
        let null_result = std::slice::from_mut(&mut self.null_result);
        compute(&ColumnBatch { vectors: &vectors, row_count: 1 }, &[0], null_result);
        for (results, start) in self.results.chunks_mut(MAX_VECTOR_ROWS).zip((0..).step_by(MAX_VECTOR_ROWS)) {
            vectors[column] = ColumnVector { indexes: None, dictionary_id: None, ..dictionary }.skip_rows(start);
            compute(&ColumnBatch { vectors: &vectors, row_count: results.len() }, &ALL_ROWS[..results.len()], results);
        }
        self.dictionary_id = dictionary.dictionary_id;
        true
    }
}
