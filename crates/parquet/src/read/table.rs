//! The [`TableProvider`] of Parquet files: splits row groups into morsels, and samples them.

use std::sync::Arc;

use spilljoin_common::{Error, ErrorKind, MIB, MemoryPool, Result};
use spilljoin_types::{Column, DataFile, MemoryRequirement, RowBatch, ScanRequest, TableProvider, TableScan};

use super::morsel_decoder::Morsel;
use super::reader_plan::ReaderPlan;
use super::scan::ParquetScan;
use super::table_metadata::TableMetadata;

const SAMPLE_GROUPS: usize = 6;
const SAMPLE_ROWS: u64 = 3072;
/// Each part of a split row group decodes the dictionaries and first pages again, so smaller parts are slower.
const MIN_PART_ROWS: u64 = 32_768;
/// A page is decompressed whole, and some writers make it as large as its row group. If one page of each column
/// exceeds this in total, only one in every [`LARGE_PAGE_STRIDE`] row groups is sampled.
const LARGE_PAGES_BYTES: usize = 2 * MIB;
const LARGE_PAGE_STRIDE: usize = 24;

pub struct ParquetTable {
    pub metadata: Arc<TableMetadata>,
    pub files: Vec<DataFile>,
    pub warnings: Vec<String>,
}

impl ParquetTable {
    fn create_plans(&self, request: &ScanRequest) -> Vec<ReaderPlan> {
        (0..self.metadata.schemas.len()).map(|schema| ReaderPlan::new(&self.metadata, schema, request)).collect()
    }

    /// Returns one morsel for each row group that `request` covers.
    fn list_row_groups(&self, request: &ScanRequest) -> impl Iterator<Item = Morsel> + Send + use<> {
        let metadata = self.metadata.clone();
        let start_position = request.single_file.and_then(|(_, position)| position);
        let first_row_group = start_position.map_or(0, |position| position.offset as usize);
        let file_indexes = request.single_file.map_or(0..metadata.files.len(), |(index, _)| index..index + 1);
        let is_file_pruned = request.is_file_pruned.clone();
        file_indexes.filter(move |file_index| is_file_pruned.get(*file_index) != Some(&true)).flat_map(
            move |file_index| {
                let metadata = metadata.clone();
                (first_row_group..metadata.files[file_index].row_groups.len()).map(move |row_group_index| {
                    let row_count = metadata.files[file_index].row_groups[row_group_index].row_count;
                    Morsel { file_index, row_group_index, rows: 0..row_count }
                })
            },
        )
    }

    /// Fails, naming a file, if one reader needs more than the memory pool's limit.
    fn check_reader_fits(&self, plans: &[ReaderPlan]) -> Result<()> {
        let limit = self.metadata.env.memory_pool.limit_bytes();
        match self.metadata.files.iter().max_by_key(|source| plans[source.schema_index].memory_bytes) {
            Some(source) if plans[source.schema_index].memory_bytes > limit => {
                let purpose = "holding a Parquet page of each column";
                Err(MemoryPool::create_shortfall_error(plans[source.schema_index].memory_bytes, limit, purpose)
                    .in_file(source.file.input.name()))
            }
            _ => Ok(()),
        }
    }
}

fn has_large_pages(plans: &[ReaderPlan]) -> bool {
    plans.iter().any(|plan| plan.buffer_sizes.iter().map(|sizes| sizes.page_bytes).sum::<usize>() > LARGE_PAGES_BYTES)
}

impl TableProvider for ParquetTable {
    fn columns(&self) -> &[Column] {
        &self.metadata.columns
    }

    fn files(&self) -> &[DataFile] {
        &self.files
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        // The sample's one reader uses the memory that the caller has reserved for the scan.
        let plans = self.create_plans(request);
        self.check_reader_fits(&plans)?;
        let row_group_count = self.list_row_groups(request).count();
        let sampled_count =
            if has_large_pages(&plans) { row_group_count.div_ceil(LARGE_PAGE_STRIDE) } else { row_group_count }
                .clamp(1, SAMPLE_GROUPS);
        let (step, rows) = (row_group_count.div_ceil(sampled_count).max(1), SAMPLE_ROWS / sampled_count as u64);
        let truncate = move |morsel: Morsel| Morsel { rows: 0..morsel.rows.end.min(rows), ..morsel };
        // The sample represents all rows, including those that a scan would prune.
        let unpruned = ScanRequest { pruning_predicate: None, ..request.clone() };
        // A data error only ends the sample. The scan reports it, if it reads that row and finds no earlier error.
        let is_bad_data = |error: &Error| matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget);
        // The start of each page usually suffices. If not even one batch fits in it, whole pages are read.
        for sample_row_count in [Some(rows as usize), None] {
            let morsels = Box::new(self.list_row_groups(request).skip(step / 2).step_by(step).map(truncate));
            let plans = plans.iter().map(|plan| ReaderPlan { sample_row_count, ..plan.clone() }).collect();
            let mut reader =
                ParquetScan::new(self.metadata.clone(), plans, unpruned.clone(), morsels).create_reader()?;
            let mut is_empty = true;
            while let Some(row_batch) =
                reader.next_batch().or_else(|error| if is_bad_data(&error) { Ok(None) } else { Err(error) })?
            {
                visit(&row_batch);
                is_empty = false;
            }
            if !is_empty {
                break;
            }
        }
        Ok(Some(self.list_row_groups(request).map(|morsel| morsel.rows.end).sum()))
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        MemoryRequirement {
            shared_bytes: 0,
            per_thread_bytes: self.create_plans(request).iter().map(|plan| plan.memory_bytes).max().unwrap_or(0),
        }
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        let plans = self.create_plans(request);
        self.check_reader_fits(&plans)?;
        // A page header gives a row count only for flat columns.
        // Each part of a remote row group would fetch all of it.
        let can_split = request.reader_count > 1
            && !self.metadata.files.iter().any(|source| source.file.is_remote())
            && plans.iter().all(|plan| plan.is_flat && plan.spill_threshold_bytes.is_none());
        let row_group_count = self.list_row_groups(request).count().max(1);
        // A part cannot be copied, and decompresses a large page again.
        let keeps_row_groups =
            row_group_count >= request.reader_count && (request.prefers_whole_row_groups || has_large_pages(&plans));
        let part_count =
            if can_split && !keeps_row_groups { (2 * request.reader_count).div_ceil(row_group_count) } else { 1 };
        let morsels = self.list_row_groups(request).flat_map(move |row_group| {
            let rows = row_group.rows.end;
            let part_count = (row_group.rows.end / MIN_PART_ROWS).clamp(1, part_count as u64);
            (0..part_count)
                .map(move |part| Morsel { rows: rows * part / part_count..rows * (part + 1) / part_count, ..row_group })
        });
        Ok(Box::new(ParquetScan::new(self.metadata.clone(), plans, request.clone(), Box::new(morsels))))
    }

    fn list_warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn is_columnar(&self) -> bool {
        self.metadata.null_words.is_empty()
    }

    fn has_statistics(&self) -> bool {
        true
    }
}
