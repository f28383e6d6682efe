//! Opens the tables of a query, and of a partitioned table only the files that the query needs.
//!
//! Binding needs a schema, and pruning needs the optimized plan. So the query is first bound to a sample of each
//! partitioned table, which is usually one file. The plan's predicates and join keys then select the files, and the
//! query is bound again to those.

mod file_predicate;

use std::cell::{Cell, RefCell};
use std::path::Path;

use spilljoin_common::{ErrorKind, MIB, Result};
use spilljoin_datasource::{FileSelection, TableListing};
use spilljoin_expr::{Expr, ExpressionMemory, Scope, list_key_names, list_predicate_names};
use spilljoin_planner::{
    Binder, BoundQuery, Catalog, KeyRequirement, LogicalPlan, LogicalScan, OpenTable, Strategy, TableRequest,
    list_key_requirements, optimize,
};
use spilljoin_storage::InputFile;
use spilljoin_types::{Column, ReadOptions, find_column};

use self::file_predicate::{FilePredicate, RequiredKeys};
use crate::job::JobContext;

/// A table is scanned for the keys that prune another if it has at most this size, or a fraction of the other's.
const SMALL_SOURCE_BYTES: u64 = 16 * MIB as u64;
const MIN_TARGET_TO_SOURCE_RATIO: u64 = 16;
/// The selected files may have other columns than the sample, which changes the plan. This bounds the selection passes.
const MAX_SELECTION_COUNT: usize = 3;

/// The files of a partitioned table that give its schema. Each is tried if the query does not bind to the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SchemaSample {
    /// The first file that probably matches.
    FirstFile,
    MatchingFiles,
    AllFiles,
}

struct CatalogEntry {
    /// Present while the table may still be opened with other files.
    listing: Option<TableListing>,
    /// The conjuncts of the query's filters that bind to the partition columns alone. They only choose the sample.
    probable_predicate: FilePredicate,
    table: Option<OpenTable>,
}

impl CatalogEntry {
    /// Returns what the joins of `plan` require of the partition columns of `scan`, which is this table's.
    fn list_key_requirements<'a>(&self, plan: &'a LogicalPlan, scan: &LogicalScan) -> Vec<KeyRequirement<'a>> {
        let names = scan.table.columns().iter().map(|column| &*column.name);
        let partition_columns = self.listing.iter().flat_map(TableListing::partition_columns);
        let indexes = partition_columns.filter_map(|column| find_column(names.clone(), &column.name).first().copied());
        list_key_requirements(plan, scan.input_index, &Vec::from_iter(indexes))
    }
}

struct JobCatalog<'a> {
    job: &'a JobContext,
    /// By input index.
    entries: RefCell<Vec<CatalogEntry>>,
    sample: Cell<SchemaSample>,
    /// Whether a table could not be opened, which no other sample would change.
    has_open_failed: Cell<bool>,
}

/// Returns the optimized result of `bind` for `job`, and the optimizer's warnings.
pub(crate) fn bind_query(
    job: &JobContext,
    strategy: Strategy,
    bind: impl Fn(Binder<'_>) -> Result<BoundQuery>,
) -> Result<(BoundQuery, Vec<String>)> {
    let catalog = JobCatalog {
        job,
        entries: RefCell::default(),
        sample: SchemaSample::FirstFile.into(),
        has_open_failed: false.into(),
    };
    let bind_optimized = || {
        let bound = bind(Binder::new(&catalog, job.env.memory_pool.clone())?)?;
        let (plan, warnings) = optimize(bound.plan, strategy, !job.settings.tuning.no_pushdown);
        Ok((BoundQuery { plan, ..bound }, warnings))
    };
    let mut result = catalog.bind_to_selected_files(&bind_optimized);
    for sample in [SchemaSample::MatchingFiles, SchemaSample::AllFiles] {
        let Err(error) = &result else { break };
        if error.kind() != ErrorKind::Usage || catalog.has_open_failed.get() || !catalog.close_partitioned_tables() {
            break;
        }
        catalog.sample.set(sample);
        result = match catalog.bind_to_selected_files(&bind_optimized) {
            // The usage error is reported, and not the memory that opening more files would need.
            Err(later_error) if later_error.kind() == ErrorKind::Budget => Err(error.clone()),
            later_result => later_result,
        };
    }
    let (bound, warnings) = result?;
    let files = bound.plan.list_scans().into_iter().flat_map(|scan| scan.table.files());
    files.into_iter().try_for_each(|file| job.register_input(file.file.clone()))?;
    Ok((bound, warnings))
}

impl JobCatalog<'_> {
    fn bind_to_selected_files(
        &self,
        bind: &dyn Fn() -> Result<(BoundQuery, Vec<String>)>,
    ) -> Result<(BoundQuery, Vec<String>)> {
        let mut result = bind()?;
        if self.sample.get() == SchemaSample::AllFiles
            || self.entries.borrow().iter().all(|entry| entry.listing.is_none())
        {
            return Ok(result);
        }
        for _ in 0..MAX_SELECTION_COUNT {
            let has_same_columns = self.open_selected_files(result.0)?;
            result = bind()?;
            if has_same_columns {
                return Ok(result);
            }
        }
        drop(result);
        self.close_partitioned_tables();
        self.sample.set(SchemaSample::AllFiles);
        bind()
    }

    /// Closes the tables that can be opened with other files, and returns whether there are any.
    fn close_partitioned_tables(&self) -> bool {
        let mut entries = self.entries.borrow_mut();
        entries.iter_mut().filter(|entry| entry.listing.is_some()).map(|entry| entry.table = None).count() > 0
    }

    /// Opens each partitioned table with the files that `bound` needs. Returns whether all keep their columns.
    fn open_selected_files(&self, bound: BoundQuery) -> Result<bool> {
        let (mut entries, mut scans) = (self.entries.borrow_mut(), bound.plan.list_scans());
        // A table can prune another once it is complete, so those that no keys prune, and the smaller ones, come first.
        scans.sort_by_cached_key(|scan| {
            let entry = &entries[scan.input_index];
            (!entry.list_key_requirements(&bound.plan, scan).is_empty(), estimate_table_bytes(scan, entry))
        });
        let mut is_complete = Vec::from_iter(entries.iter().map(|entry| entry.listing.is_none()));
        let mut has_same_columns = true;
        for scan in scans {
            let entry = &entries[scan.input_index];
            let Some(listing) = &entry.listing else { continue };
            let columns = scan.table.columns();
            let max_source_bytes =
                SMALL_SOURCE_BYTES.max(estimate_table_bytes(scan, entry) / MIN_TARGET_TO_SOURCE_RATIO);
            let mut required_keys = Vec::new();
            for requirement in entry.list_key_requirements(&bound.plan, scan) {
                let index = requirement.source.input_index;
                let Some(OpenTable { table, .. }) = entries[index].table.as_ref().filter(|_| is_complete[index]) else {
                    continue;
                };
                let source = LogicalScan { table: table.clone(), ..requirement.source.clone() };
                if !self.job.settings.tuning.no_file_pruning_by_keys
                    && source.get_stored_bytes().is_some_and(|bytes| bytes <= max_source_bytes)
                {
                    required_keys.extend(RequiredKeys::collect(
                        KeyRequirement { source: &source, ..requirement },
                        &self.job.env,
                    )?);
                }
            }
            let predicate =
                FilePredicate::new(scan.predicate.clone().map_or_default(Expr::into_conjuncts), required_keys);
            let table = self.open_listing(
                listing,
                FileSelection { columns, predicate: &predicate, is_sample: false, max_file_count: usize::MAX },
            )?;
            is_complete[scan.input_index] = have_same_names_and_types(table.table.columns(), columns);
            has_same_columns &= is_complete[scan.input_index];
            entries[scan.input_index].table = Some(table);
        }
        Ok(has_same_columns)
    }

    fn open_listing(&self, listing: &TableListing, selection: FileSelection<'_>) -> Result<OpenTable> {
        let (table, pruned_file_count) = listing.open(selection).inspect_err(|_| self.has_open_failed.set(true))?;
        Ok(OpenTable { table: table.into(), pruned_file_count })
    }

    fn create_entry(&self, request: &TableRequest<'_>) -> Result<CatalogEntry> {
        let TableRequest { input, keys, flag_prefix, filters, .. } = *request;
        let options = ReadOptions {
            input: input.clone(),
            rejected_row_handler: self.job.rejected_row_handler.clone(),
            keys: keys.map(list_key_names).unwrap_or_default(),
            predicate_columns: if keys.is_none() { list_predicate_names(filters) } else { Vec::new() },
            flag_prefix,
            ..ReadOptions::default()
        };
        self.job.monitor.begin_stage(&format!("open {}", input.get_display_name()), None);
        let listing = TableListing::new(&options, &self.job.create_input_env(input)?)?;
        if listing.is_delta_table() {
            self.job.register_delta_kernel();
        }
        input.list_paths().try_for_each(|path| self.job.register_input_path(path))?;
        if listing.can_prune() && !self.job.settings.tuning.no_file_pruning {
            let memory = ExpressionMemory::new(&self.job.env.memory_pool);
            let mut scope = Scope::new(&memory);
            for qualifier in [Some("left"), Some("right"), None] {
                for (index, column) in listing.partition_columns().iter().enumerate() {
                    scope.add(qualifier, &column.name, Expr::column(index, column));
                }
            }
            let conjuncts = filters.iter().flat_map(|text| Expr::parse_bindable_conjuncts(text, &scope)).collect();
            return Ok(CatalogEntry {
                probable_predicate: FilePredicate::new(conjuncts, Vec::new()),
                listing: Some(listing),
                table: None,
            });
        }
        let table = Some(self.open_listing(&listing, FileSelection::ALL)?);
        Ok(CatalogEntry { listing: None, probable_predicate: FilePredicate::new(Vec::new(), Vec::new()), table })
    }
}

/// Extrapolates from the open files of `scan`.
fn estimate_table_bytes(scan: &LogicalScan, entry: &CatalogEntry) -> u64 {
    let open_count = scan.table.files().len() as u64;
    let file_count = open_count + entry.table.as_ref().map_or(0, |table| table.pruned_file_count as u64);
    (scan.get_stored_bytes().unwrap_or(0) / open_count.max(1)).saturating_mul(file_count)
}

fn have_same_names_and_types(columns: &[Column], others: &[Column]) -> bool {
    let describe = |column: &Column| (column.name.clone(), column.data_type.clone());
    columns.iter().map(describe).eq(others.iter().map(describe))
}

impl Catalog for JobCatalog<'_> {
    fn open_table(&self, request: &TableRequest<'_>) -> Result<OpenTable> {
        let mut entries = self.entries.borrow_mut();
        if request.input_index == entries.len() {
            entries.push(self.create_entry(request).inspect_err(|_| self.has_open_failed.set(true))?);
        }
        let entry = &mut entries[request.input_index];
        let table = match (entry.table.take(), &entry.listing, self.sample.get()) {
            (Some(table), ..) => table,
            (None, None, _) => return Err(spilljoin_common::Error::internal("a table without a listing was closed")),
            (None, Some(listing), SchemaSample::AllFiles) => self.open_listing(listing, FileSelection::ALL)?,
            (None, Some(listing), sample) => {
                let max_file_count = if sample == SchemaSample::FirstFile { 1 } else { usize::MAX };
                let (columns, predicate) = (listing.partition_columns(), &entry.probable_predicate);
                self.open_listing(listing, FileSelection { columns, predicate, is_sample: true, max_file_count })?
            }
        };
        Ok(entry.table.insert(table).clone())
    }

    fn open_file(&self, path: &Path) -> Result<InputFile> {
        let file = InputFile::open(path, &self.job.env)?;
        self.job.register_input(file.clone())?;
        Ok(file)
    }
}
