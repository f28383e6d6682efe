//! A catalog of tables that have a schema and fixed statistics, but no rows.

use std::path::Path;

use spilljoin_common::{Error, MIB, Result};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{
    Column, DataFile, DataType, Input, MemoryRequirement, RowBatch, ScanRequest, TableProvider, TableScan,
};

use crate::{
    Binder, BoundQuery, Catalog, KeyedTable, Output, PhysicalScan, PlannerOptions, QueryPlan, SpillCompression, Step,
    Strategy, TableSample, Tuning, WriteTarget, create_query_plan, optimize,
};
use crate::{OpenTable, TableRequest};

const TABLES: [(&str, &[&str], u64); 3] = [
    ("orders", &["id", "status", "total"], 500_000_000),
    ("customers", &["id", "city"], 100_000_000),
    ("products", &["id", "price"], 10_000),
];

struct SchemaTable {
    columns: Vec<Column>,
    row_count: u64,
}

impl TableProvider for SchemaTable {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn files(&self) -> &[DataFile] {
        &[]
    }

    fn sample(&self, _: &ScanRequest, _: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        Ok(Some(self.row_count))
    }

    fn get_memory_requirement(&self, _: &ScanRequest) -> MemoryRequirement {
        MemoryRequirement::default()
    }

    fn scan(&self, _: &ScanRequest) -> Result<Box<dyn TableScan>> {
        panic!("the planner must not scan a table");
    }
}

struct TestCatalog;

impl Catalog for TestCatalog {
    fn open_table(&self, &TableRequest { input, .. }: &TableRequest<'_>) -> Result<OpenTable> {
        let (_, names, row_count) = TABLES.into_iter().find(|(name, ..)| input.path == Path::new(name)).unwrap();
        let columns = names.iter().map(|name| Column::new(*name, DataType::DelimitedText)).collect();
        Ok(OpenTable { table: std::sync::Arc::new(SchemaTable { columns, row_count }), pruned_file_count: 0 })
    }

    fn open_file(&self, _: &Path) -> Result<InputFile> {
        Err(Error::usage("the test catalog has no files"))
    }
}

pub fn create_step(right: &str) -> Step {
    Step::on(right, "id")
}

pub fn create_keyed_table(input: &Input) -> KeyedTable<'_> {
    KeyedTable { input, keys: "id", predicate: Some("status = 'open'"), rules: Default::default() }
}

pub fn bind_query(bind: impl FnOnce(Binder<'_>) -> Result<BoundQuery>) -> (BoundQuery, RuntimeEnv) {
    let mut env = RuntimeEnv::with_memory(256 * MIB);
    env.thread_count = 2;
    (bind(Binder::new(&TestCatalog, env.memory_pool.clone()).unwrap()).unwrap(), env)
}

/// Returns the optimized plan of `orders` joined by `steps` as text, and the optimizer's warnings.
pub fn optimize_steps(steps: &[Step]) -> (String, Vec<String>) {
    let (query, _) = bind_query(|binder| binder.bind_join(&"orders".into(), steps, None));
    let (plan, warnings) = optimize(query.plan, crate::Strategy::Auto, true);
    (plan.to_string(), warnings)
}

/// Plans `query` with samples in which a predicate selects a tenth of the rows and a column takes 10 bytes.
pub fn plan_query<'a>(query: &'a BoundQuery, target: WriteTarget<'_>, env: &RuntimeEnv) -> QueryPlan<'a> {
    let options = PlannerOptions {
        env,
        tuning: &Tuning::default(),
        strategy: Strategy::Auto,
        has_explicit_thread_count: true,
        spill_compression: SpillCompression::None,
        max_raw_spill_bytes: 0,
    };
    let sampler = |scan: &PhysicalScan<'_>, request: &ScanRequest| {
        let selected_count = if scan.logical.predicate.is_some() { 100 } else { 1000 };
        Ok(TableSample {
            table_row_count: scan.logical.table.sample(request, &mut |_| {})?,
            record_bytes: 10 * selected_count * scan.layout.list_columns().len(),
            batch_counts: vec![(1000, selected_count)],
            ..TableSample::default()
        })
    };
    create_query_plan(query, target, options, &sampler).unwrap()
}

/// Calls `inspect` on the plan of `orders` joined by `steps`.
pub fn with_query_plan<T>(steps: &[Step], inspect: impl FnOnce(&QueryPlan<'_>) -> T) -> T {
    let (mut query, env) = bind_query(|binder| binder.bind_join(&"orders".into(), steps, None));
    query.plan = optimize(query.plan, crate::Strategy::Auto, true).0;
    inspect(&plan_query(&query, WriteTarget::Table(&Output::default()), &env))
}
