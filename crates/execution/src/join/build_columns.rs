//! The output columns of a hash table as vectors. A small table is transposed once, any other per batch.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spilljoin_common::{MappedArray, Reservation, Result, run_parallel};
use spilljoin_planner::{BATCH_BYTES, ColumnSource};
use spilljoin_sort::JoinHashTable;
use spilljoin_types::{ColumnVector, DictionaryId, FixedType, MAX_VECTOR_ROWS, Record, VectorValues};

use super::context::JoinContext;
use crate::vector::{OwnedVector, Transposer};

/// A table of up to this many rows becomes a dictionary.
const MAX_DICTIONARY_ROWS: usize = u16::MAX as usize;
/// The numbers of a larger table are transposed once if each row is expected in this many output rows.
const MIN_USES_PER_ROW: u64 = 2;
/// The maximum size of the records of one batch.
const MAX_GATHERED_BYTES: usize = 2 * BATCH_BYTES;

/// The columns that all threads share.
pub(super) struct BuildColumns<'a> {
    table: &'a JoinHashTable,
    /// For each column, an empty vector; or all its rows, if there is a `dictionary`.
    vectors: Vec<OwnedVector>,
    dictionary: Option<(Vec<DictionaryId>, Reservation)>,
    /// For each column, all its values, which then take one cache miss to reach and not two. Empty if unused.
    arrays: Vec<(FixedType, usize, MappedArray<u8>)>,
}

impl<'a> BuildColumns<'a> {
    /// Returns the memory of one [`BuildColumnReader`] of `column_count` columns. Its buffers grow by doubling.
    pub fn get_reader_bytes(column_count: usize) -> usize {
        2 * (MAX_GATHERED_BYTES + MAX_VECTOR_ROWS * (Transposer::ROW_BYTES + column_count * OwnedVector::ROW_BYTES))
    }

    /// Prepares the columns of `sources`, which are sorted by location, within `spare_bytes`.
    pub fn new(
        join: &JoinContext<'_>,
        table: &'a JoinHashTable,
        sources: &[ColumnSource],
        spare_bytes: usize,
    ) -> Result<Self> {
        let input_columns = &join.plan.logical.sides[join.build_side()].columns;
        let create_vector = |source: &ColumnSource| OwnedVector::new(&input_columns[source.column], source.location);
        let mut columns =
            Self { table, vectors: sources.iter().map(create_vector).collect(), dictionary: None, arrays: Vec::new() };
        if table.row_count() <= MAX_DICTIONARY_ROWS {
            columns.try_create_dictionary(join, spare_bytes);
        } else if join.plan.estimate.get_row_count().unwrap_or(u64::MAX) >= MIN_USES_PER_ROW * table.row_count() as u64
        {
            columns.try_create_arrays(join, spare_bytes)?;
        }
        Ok(columns)
    }

    fn try_create_dictionary(&mut self, join: &JoinContext<'_>, spare_bytes: usize) {
        let row_bytes = Transposer::ROW_BYTES + self.vectors.len() * OwnedVector::ROW_BYTES;
        let bytes = 2 * self.table.get_record_bytes() + self.table.row_count() * row_bytes;
        if bytes <= spare_bytes.min(u32::MAX as usize)
            && let Some(reservation) = join.execution.env.memory_pool.try_reserve(bytes)
        {
            let records = Vec::from_iter((0..self.table.row_count()).map(|row| self.table.get_record(row)));
            Transposer::default().transpose(&records, &mut self.vectors);
            self.dictionary = Some((self.vectors.iter().map(|_| DictionaryId::generate()).collect(), reservation));
        }
    }

    /// Fills `self.arrays`, unless some value is null or not a number.
    fn try_create_arrays(&mut self, join: &JoinContext<'_>, spare_bytes: usize) -> Result<()> {
        let (env, row_count) = (join.execution.env, self.table.row_count());
        let Some(types) = self.vectors.iter().map(OwnedVector::get_fixed_type).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        if types.iter().map(|(_, width)| width * row_count).sum::<usize>() > spare_bytes {
            return Ok(());
        }
        let mut arrays = Vec::new();
        for (fixed_type, width) in types {
            let Some(reservation) = env.memory_pool.try_reserve(width * row_count) else { return Ok(()) };
            arrays.push((fixed_type, width, MappedArray::new(reservation)?));
        }
        let rows_per_thread = row_count.div_ceil(join.execution.thread_count());
        let mut tasks = Vec::from_iter((0..row_count).step_by(rows_per_thread).map(|start| (start, Vec::new())));
        for (_, width, array) in &mut arrays {
            array.chunks_mut(*width * rows_per_thread).zip(&mut tasks).for_each(|(part, task)| task.1.push(part));
        }
        let is_complete = AtomicBool::new(true);
        run_parallel(tasks, &env.cancellation, |(start, mut parts)| {
            let (mut reader, mut rows) = (self.create_reader(), Vec::new());
            let end = row_count.min(start + rows_per_thread);
            for first_row in (start..end).step_by(reader.max_row_count).take_while(|_| is_complete.load(Relaxed)) {
                rows.clear();
                rows.extend(first_row as u32..end.min(first_row + reader.max_row_count) as u32);
                reader.gather_rows(&rows);
                for (vector, part) in reader.vectors.iter().zip(&mut parts) {
                    match vector.get_fixed_bytes().and_then(|bytes| Some((bytes, part.split_off_mut(..bytes.len())?))) {
                        Some((bytes, destination)) => destination.copy_from_slice(bytes),
                        None => is_complete.store(false, Relaxed),
                    }
                }
            }
            Ok(())
        })?;
        if is_complete.into_inner() {
            self.arrays = arrays;
        }
        Ok(())
    }

    fn is_transposed(&self) -> bool {
        self.dictionary.is_some() || self.arrays.len() == self.vectors.len()
    }

    pub fn create_reader(&self) -> BuildColumnReader<'_> {
        let max_gathered_rows = (MAX_GATHERED_BYTES / self.table.max_record_bytes().max(1)).clamp(1, MAX_VECTOR_ROWS);
        BuildColumnReader {
            columns: self,
            max_row_count: if self.is_transposed() { MAX_VECTOR_ROWS } else { max_gathered_rows },
            vectors: if self.is_transposed() { Vec::new() } else { self.vectors.clone() },
            records: Vec::new(),
            transposer: Transposer::default(),
        }
    }
}

/// One thread's access to [`BuildColumns`].
pub(super) struct BuildColumnReader<'a> {
    columns: &'a BuildColumns<'a>,
    /// The most rows that [`Self::gather_rows`] takes.
    pub max_row_count: usize,
    /// The gathered rows. Empty if the whole table is transposed.
    vectors: Vec<OwnedVector>,
    records: Vec<Record<'a>>,
    transposer: Transposer<'a>,
}

impl BuildColumnReader<'_> {
    /// Prepares for [`Self::get_vector`] with these table `rows`, among which `NULL_INDEX` stands for nulls.
    pub fn gather_rows(&mut self, rows: &[u32]) {
        if !self.vectors.is_empty() {
            self.records.resize(rows.len(), Record(&[]));
            self.columns.table.get_records(rows, &mut self.records);
            self.transposer.transpose(&self.records, &mut self.vectors);
        }
    }

    /// Returns a vector of the column at `index`, and the selection that gives it the gathered `rows`, if it needs one.
    pub fn get_vector<'s>(&'s self, index: usize, rows: &'s [u32]) -> (ColumnVector<'s>, Option<&'s [u32]>) {
        if let Some((ids, _)) = &self.columns.dictionary {
            let vector = ColumnVector { dictionary_id: Some(ids[index]), ..self.columns.vectors[index].as_vector() };
            return (vector, Some(rows));
        }
        let Some(&(fixed_type, width, ref bytes)) = self.columns.arrays.get(index) else {
            return (self.vectors[index].as_vector(), None);
        };
        let values = if width == size_of::<i32>() {
            VectorValues::Fixed32(fixed_type, bytes.as_chunks().0)
        } else {
            VectorValues::Fixed64(fixed_type, bytes.as_chunks().0)
        };
        (ColumnVector { values, indexes: None, dictionary_id: None, max_value_bytes: width }, Some(rows))
    }
}
