//! The binder: opens the tables of a request, resolves its names, and builds the logical plan.

mod join;
mod output_columns;
mod scopes;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::{Error, MemoryPool, Reservation, Result};
use spilljoin_expr::{Expr, ExpressionMemory, Key, KeyPartDescriptor, Match};
use spilljoin_filter::KeyFileReader;
use spilljoin_storage::InputFile;
use spilljoin_types::{Input, TableProvider};

use self::join::{BoundRelation, bind_step};
pub(crate) use self::output_columns::list_case_insensitive_columns;
use self::scopes::create_table_scope;
use crate::join_side::JoinSide::{Left, Right};
use crate::key_file_rules::decode_match_rules;
use crate::logical::{KeyFileFilter, LogicalPlan, LogicalScan, SortKey};
use crate::options::{Order, Step, Strategy};

/// Each join adds a few frames to every thread's stack.
const MAX_TABLE_COUNT: usize = 64;
/// The bytes that a plan keeps for one column in one join, besides copies of its name.
const COLUMN_BYTES: usize = 520;
const COLUMN_NAME_COPIES: usize = 4;

/// Opens the inputs that a request names.
pub trait Catalog {
    /// Opens a table. A query may be bound again, and then asks for its tables again, in the same order.
    fn open_table(&self, request: &TableRequest<'_>) -> Result<OpenTable>;

    /// Opens a file that is not a table.
    fn open_file(&self, path: &Path) -> Result<InputFile>;
}

/// One table of a query.
pub struct TableRequest<'a> {
    /// See [`LogicalScan::input_index`].
    pub input_index: usize,
    /// The table.
    pub input: &'a Input,
    /// Its key list.
    pub keys: Option<&'a str>,
    /// What messages put before the names of its flags.
    pub flag_prefix: &'static str,
    /// The text of the query's filters, which may or may not apply to this table.
    pub filters: &'a [&'a str],
}

/// The result of [`Catalog::open_table`].
#[derive(Clone)]
pub struct OpenTable {
    /// The files that were opened.
    pub table: Arc<dyn TableProvider>,
    /// See [`LogicalScan::pruned_file_count`].
    pub pruned_file_count: usize,
}

/// The arguments that the single-table commands share.
#[derive(Clone, Copy)]
pub struct KeyedTable<'a> {
    /// The table.
    pub input: &'a Input,
    /// The key list.
    pub keys: &'a str,
    /// The text of the filter.
    pub predicate: Option<&'a str>,
    /// The normalization rules for keys.
    pub rules: Match,
}

/// The result of binding.
pub struct BoundQuery {
    /// The plan.
    pub plan: LogicalPlan,
    /// The memory of the plan's expressions, including their per-thread state.
    pub expression_memory: ExpressionMemory,
    /// Covers the plan's column lists.
    pub column_memory: Reservation,
}

/// Binds one request.
pub struct Binder<'a> {
    catalog: &'a dyn Catalog,
    memory_pool: MemoryPool,
    expression_memory: ExpressionMemory,
    column_memory: Reservation,
}

impl<'a> Binder<'a> {
    /// Creates a binder that reserves the plan's memory from `memory_pool`.
    pub fn new(catalog: &'a dyn Catalog, memory_pool: MemoryPool) -> Result<Self> {
        let column_memory = memory_pool.reserve(0, "the plan")?;
        Ok(Self { catalog, expression_memory: ExpressionMemory::new(&memory_pool), memory_pool, column_memory })
    }

    /// Binds a left-deep chain of joins, sorted by `order` if there is one. It must have passed [`check_chain`].
    pub fn bind_join(mut self, left: &Input, steps: &[Step], order: Option<Order>) -> Result<BoundQuery> {
        let expressions = steps.iter().flat_map(Step::list_expressions);
        let _parser_memory = self.expression_memory.reserve_for_parsing(expressions)?;
        let filters =
            steps.iter().flat_map(|step| [&step.left_where, &step.right_where, &step.filter, &step.condition]);
        let filters = &Vec::from_iter(filters.filter_map(Option::as_deref));
        let right_tables = steps.iter().map(|step| (&step.right, step.get_key_lists()[Right], "right-"));
        let mut scans = Vec::new();
        for (input, keys, flag_prefix) in
            [(left, steps[0].get_key_lists()[Left], "left-")].into_iter().chain(right_tables)
        {
            scans.push(self.open_scan(&TableRequest {
                input_index: scans.len(),
                input,
                keys,
                flag_prefix,
                filters,
            })?);
        }
        for table_count in 2..scans.len() {
            drop(self.reserve_column_memory(&scans[..table_count])?);
        }
        let _scope_memory = self.reserve_column_memory(&scans)?;

        let mut relation = BoundRelation::from_scan(scans.remove(0));
        for (step_index, (step, right)) in steps.iter().zip(scans).enumerate() {
            let sorts_by_key = order == Some(Order::Key) && step_index + 1 == steps.len();
            let inputs = [relation, BoundRelation::from_scan(right)];
            relation = bind_step(step, step_index, inputs, sorts_by_key, &self.expression_memory)?;
        }
        Ok(self.finish(match order {
            Some(order) => LogicalPlan::Sort { input: relation.plan.into(), key: SortKey::Join(order) },
            None => relation.plan,
        }))
    }

    /// Binds a sort of `table` by its key.
    pub fn bind_sort(mut self, table: KeyedTable<'_>) -> Result<BoundQuery> {
        let (input, key) = self.bind_keyed_table(table)?;
        let key = key.into_sortable();
        let key = if key.orders_nulls_by_part() { key.with_matching_nulls() } else { key };
        Ok(self.finish(LogicalPlan::Sort { input, key: SortKey::Columns(key) }))
    }

    /// Binds the distinct keys of `table`.
    pub fn bind_distinct_keys(mut self, table: KeyedTable<'_>) -> Result<BoundQuery> {
        let (input, key) = self.bind_keyed_table(table)?;
        Ok(self.finish(LogicalPlan::DistinctKeys { input, key }))
    }

    /// Binds a semi join of `table` with the key file at `path`, under the rules that the file was saved with.
    pub fn bind_key_file_filter(mut self, table: KeyedTable<'_>, path: &Path) -> Result<BoundQuery> {
        let file = self.catalog.open_file(path)?;
        let file_name = file.name().to_owned();
        let reader = KeyFileReader::open(file).map_err(|error| error.in_file(&file_name))?;
        let rules = decode_match_rules(reader.descriptor.rules);
        let (input, mut key) = self.bind_keyed_table(KeyedTable { rules, ..table })?;

        let reject = |cause: String, remedy: &str| Err(Error::usage(cause).in_file(&file_name).remedy(remedy));
        let to_saved_part = |&[type_code, flags]: &[u8; 2]| KeyPartDescriptor { type_code, flags };
        let saved_parts: Vec<_> = reader.descriptor.part_descriptors.iter().map(to_saved_part).collect();
        if key.parts().len() != saved_parts.len() {
            let cause = format!("its keys have {} parts, and --on has {}", saved_parts.len(), key.parts().len());
            return reject(cause, "list the same key parts, in the same order, as when it was saved");
        }
        if ![Match::default(), rules].contains(&table.rules) {
            let cause = format!("its keys were saved under --match '{rules}'");
            return reject(cause, "leave out --match, or save the keys again");
        }
        let is_bloom = reader.is_bloom();
        let recoder = key.unify_with_saved(&saved_parts, is_bloom).map_err(|error| error.in_file(&file_name))?;
        let filter = KeyFileFilter { key, file_name, is_bloom, recoder, reader: Mutex::new(Some(reader)) };
        Ok(self.finish(LogicalPlan::KeyFileFilter { input, filter: filter.into() }))
    }

    fn bind_keyed_table(&mut self, table: KeyedTable<'_>) -> Result<(Box<LogicalPlan>, Key)> {
        let expressions = table.predicate.into_iter().chain([table.keys]);
        let _parser_memory = self.expression_memory.reserve_for_parsing(expressions)?;
        let scan = self.open_scan(&TableRequest {
            input_index: 0,
            input: table.input,
            keys: Some(table.keys),
            flag_prefix: "",
            filters: table.predicate.as_slice(),
        })?;
        let _scope_memory = self.reserve_column_memory(std::slice::from_ref(&scan))?;
        let scope = create_table_scope(&scan.name, scan.table.columns(), None, &self.expression_memory);
        let predicate = table.predicate.map(|text| Expr::parse_predicate(text, &scope)).transpose()?;
        let key = Key::new(Expr::parse_keys(table.keys, &scope)?, table.rules);
        Ok((LogicalPlan::Scan(scan.into()).add_filter(predicate).into(), key))
    }

    fn open_scan(&self, request: &TableRequest<'_>) -> Result<LogicalScan> {
        let OpenTable { table, pruned_file_count } = self.catalog.open_table(request)?;
        let (input_index, name) = (request.input_index, request.input.get_display_name());
        Ok(LogicalScan { input_index, name, table, pruned_file_count, predicate: None, checks: Vec::new() })
    }

    /// Reserves the plan memory of one operator over the columns of `scans`. Returns a reservation of the same size
    /// for its name scopes.
    fn reserve_column_memory(&mut self, scans: &[LogicalScan]) -> Result<Reservation> {
        let columns = scans.iter().flat_map(|scan| scan.table.columns());
        let purpose = format!("a plan for {} columns", columns.clone().count());
        let bytes: usize = columns.map(|column| COLUMN_BYTES + COLUMN_NAME_COPIES * column.name.len()).sum();
        self.column_memory.grow_to(self.column_memory.bytes() + bytes, &purpose)?;
        self.memory_pool.reserve(bytes, &purpose)
    }

    fn finish(self, plan: LogicalPlan) -> BoundQuery {
        BoundQuery { plan, expression_memory: self.expression_memory, column_memory: self.column_memory }
    }
}

/// Rejects a chain whose options are incompatible. It opens no file.
pub fn check_chain(left: &Input, steps: &[Step], strategy: Strategy) -> Result<()> {
    steps.iter().try_for_each(Step::check_options)?;
    if !(1..MAX_TABLE_COUNT).contains(&steps.len()) {
        let cause = format!("a join takes from 2 to {MAX_TABLE_COUNT} tables");
        return Err(Error::usage(cause).remedy("split a longer chain in two"));
    }
    let inputs = steps.iter().map(|step| &step.right).chain([left]);
    if inputs.filter(|input| input.is_standard_input()).count() > 1 {
        let error = Error::usage("standard input can be only one of the tables");
        return Err(error.remedy("give the others as files, or as <(command)"));
    }
    if steps.len() > 1 && strategy == Strategy::Merge {
        let error = Error::usage("--strategy merge joins two sorted tables, not a chain");
        return Err(error.remedy("leave out --strategy"));
    }
    Ok(())
}
