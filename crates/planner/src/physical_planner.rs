//! The physical planner: lowers a logical plan, samples its inputs, divides the memory and chooses join strategies.

use std::path::{Path, PathBuf};

use spilljoin_common::{Error, MIB, Result};
use spilljoin_datasource::{DirectoryOptions, WriteOptions, create_directory_sink, create_sink, get_output_format};
use spilljoin_expr::Expr;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, Format, ScanRequest, TableSink};

use crate::binder::{BoundQuery, list_case_insensitive_columns};
use crate::estimate::{Estimate, TableSample};
use crate::join_side::JoinSide::{self, Left};
use crate::logical::{LogicalJoin, LogicalPlan, OutputColumn, SortKey};
use crate::memory_plan::{MemoryPlan, choose_compression};
use crate::operator_memory::assign_operator_memory;
use crate::options::{Order, Output, PlannerOptions, Strategy};
use crate::physical::{
    LayoutBuilder, PayloadField, PhysicalJoin, PhysicalPlan, PhysicalScan, RecordLayout, RequiredOutput, TableOutput,
};
use crate::strategy::{choose_build_side, choose_strategy, needs_interval_index};

/// A join of at most this many input bytes keeps the left order even if no order is requested.
const SMALL_INPUT_BYTES: u64 = 16 * MIB as u64;
/// The result's sink may buffer the memory budget divided by this.
const RESULT_BUDGET_DIVISOR: usize = 8;
/// A partitioned result may instead buffer the part of the budget above `SMALL_BUDGET_BYTES` divided by this, or else
/// the budget divided by `MIN_PARTITIONED_BUDGET_DIVISOR`, which leaves a small budget its headroom for a large row.
const PARTITIONED_BUDGET_DIVISOR: usize = 4;
const MIN_PARTITIONED_BUDGET_DIVISOR: usize = 16;
const SMALL_BUDGET_BYTES: usize = 64 * MIB;
/// The sink of each file of unmatched rows may buffer the memory budget divided by this.
const UNMATCHED_BUDGET_DIVISOR: usize = 16;

/// Runs a scan on a sample of its table.
pub type Sampler<'s> = &'s dyn Fn(&PhysicalScan<'_>, &ScanRequest) -> Result<TableSample>;
/// Creates a sink that writes no file, given the result's columns.
pub type SinkFactory<'s> = Box<dyn FnOnce(&[Column], &RuntimeEnv) -> Result<Box<dyn TableSink>> + 's>;

/// The destination of a query's result.
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum WriteTarget<'s> {
    /// A table in a file or a directory.
    Table(&'s Output),
    /// The sink that the factory creates.
    Sink(SinkFactory<'s>),
    /// A key file at `path`: a Bloom filter if there is a `false_positive_rate`.
    KeyFile { path: PathBuf, false_positive_rate: Option<f64> },
}

impl WriteTarget<'_> {
    /// Returns the path of the result, if it is a file.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Table(output) if output.is_directory() => None,
            Self::Table(Output { path, .. }) | Self::KeyFile { path, .. } => Some(path),
            Self::Sink(_) => None,
        }
    }
}

/// Everything that execution needs to run a query.
pub struct QueryPlan<'a> {
    /// The operator tree.
    pub root: PhysicalPlan<'a>,
    /// The thread count and the buffer sizes.
    pub memory: MemoryPlan,
}

/// Plans `query` for `target`. It reads only what `sampler` reads, and creates no file.
pub fn create_query_plan<'a>(
    query: &'a BoundQuery,
    target: WriteTarget<'_>,
    options: PlannerOptions<'_>,
    sampler: Sampler<'_>,
) -> Result<QueryPlan<'a>> {
    let order = if let LogicalPlan::Sort { key: SortKey::Join(order), .. } = query.plan { Some(order) } else { None };
    let files = query.plan.list_scans().into_iter().flat_map(|scan| scan.table.files());
    let input_bytes = files.filter_map(|file| file.file.estimated_size()).fold(0, u64::saturating_add);
    let is_small = input_bytes <= options.tuning.max_ordered_input_bytes.unwrap_or(SMALL_INPUT_BYTES);
    let preserves_left_order = order.map_or(is_small, |order| order == Order::Left);
    let mut root = Lowering { options, order, preserves_left_order }.lower_root(&query.plan, target)?;

    let join_count = root.list_joins().len();
    let has_ordered_output = order.is_some() || is_small || join_count == 0;
    let mut memory = MemoryPlan::new(&root, has_ordered_output, query.expression_memory.get_thread_bytes(), options)?;

    let mut result = Ok(());
    root.visit_joins_mut(|join| {
        if result.is_ok() {
            result = estimate_join(join, &memory.create_request_template(), sampler);
            join.strategy.uses_interval_index = needs_interval_index(join, options.strategy);
            join.strategy.build_side =
                choose_build_side(join, memory.operator_bytes / join_count * 3 / 4, options.strategy);
        }
    });
    result?;
    assign_operator_memory(&mut root, &mut memory, options.strategy);
    let mut result = Ok(());
    root.visit_joins_mut(|join| match choose_strategy(join, memory.thread_count, options) {
        Ok(strategy) => join.strategy = strategy,
        Err(error) => result = Err(error),
    });
    result?;
    memory.set_expected_spill_bytes(estimate_spill_bytes(&root), options);
    Ok(QueryPlan { root, memory })
}

/// Samples the scans that are inputs of `join`, and estimates its output.
fn estimate_join(join: &mut PhysicalJoin<'_>, template: &ScanRequest, sampler: Sampler<'_>) -> Result<()> {
    for input in &mut join.inputs {
        if let PhysicalPlan::Scan(scan) = input {
            let sample = sampler(scan, &scan.create_request(&scan.layout, template))?;
            let is_seekable = scan.logical.table.files().iter().all(|file| file.is_seekable);
            scan.estimate = Estimate::from_sample(sample, is_seekable);
        }
    }
    join.estimate = Estimate::from_join(join.logical, join.input_estimates());
    Ok(())
}

/// Returns the size of the records of the reduce-side joins, or of the input of a single-table sort.
fn estimate_spill_bytes(root: &PhysicalPlan<'_>) -> u64 {
    let estimate_node = |node: &PhysicalPlan<'_>| match node {
        PhysicalPlan::Join(join) if join.strategy.get_expected_algorithm() == Strategy::ReduceSide => {
            join.input_estimates().into_iter().filter_map(Estimate::get_record_bytes).reduce(u64::saturating_add)
        }
        PhysicalPlan::Sort { input } => input.as_scan()?.logical.get_stored_bytes(),
        _ => None,
    };
    root.list_nodes().into_iter().filter_map(estimate_node).fold(0, u64::saturating_add)
}

/// Converts logical nodes to physical ones from the root down, passing each the output that its parent requires.
struct Lowering<'e> {
    options: PlannerOptions<'e>,
    order: Option<Order>,
    preserves_left_order: bool,
}

impl Lowering<'_> {
    fn lower_root<'a>(&self, plan: &'a LogicalPlan, target: WriteTarget<'_>) -> Result<PhysicalPlan<'a>> {
        let output = match target {
            WriteTarget::Table(output) => {
                let ignores_case = get_output_format(&output.path, output.format) == Format::Parquet;
                let columns = list_result_columns(plan, ignores_case);
                output.validate()?;
                if output.is_directory() {
                    self.create_directory_output(output, &columns)?
                } else {
                    self.create_table_output(output, &columns, RESULT_BUDGET_DIVISOR)?
                }
            }
            WriteTarget::Sink(create_sink) => {
                let columns = list_result_columns(plan, false);
                TableOutput { sink: create_sink(&columns, self.options.env)?, path: None, column_count: columns.len() }
            }
            WriteTarget::KeyFile { path, false_positive_rate } => {
                let LogicalPlan::DistinctKeys { input, key } = plan else { return Err(create_shape_error()) };
                let input = self.lower(input, RequiredOutput::Records(RecordLayout::new(key, Left, Vec::new())))?;
                return Ok(PhysicalPlan::WriteKeyFile { input: input.into(), key, path, false_positive_rate });
            }
        };
        let input = self.lower(plan, RequiredOutput::Rows(output.sink.encoding()))?;
        Ok(PhysicalPlan::Write { input: input.into(), output })
    }

    fn lower<'a>(&self, plan: &'a LogicalPlan, required: RequiredOutput) -> Result<PhysicalPlan<'a>> {
        let create_row_field =
            |encoding| PayloadField::Columns(encoding, (0..list_result_columns(plan, false).len()).collect());
        Ok(match (plan, required) {
            (LogicalPlan::Scan(logical), RequiredOutput::Records(layout)) => {
                PhysicalPlan::Scan(PhysicalScan { logical, layout, splits: None, estimate: Estimate::default() }.into())
            }
            (LogicalPlan::Projection { input, outputs }, required) => {
                let (join, filter) = find_join(input).ok_or_else(create_shape_error)?;
                PhysicalPlan::Join(self.lower_join(join, filter, outputs, required)?)
            }
            (LogicalPlan::Sort { input, key: SortKey::Join(_) }, required) => {
                PhysicalPlan::Sort { input: self.lower(input, required)?.into() }
            }
            (LogicalPlan::Sort { input, key: SortKey::Columns(key) }, RequiredOutput::Rows(encoding)) => {
                let layout =
                    RecordLayout::new(key, Left, vec![PayloadField::RowIds(vec![0]), create_row_field(encoding)]);
                PhysicalPlan::Sort { input: self.lower(input, RequiredOutput::Records(layout))?.into() }
            }
            (LogicalPlan::KeyFileFilter { input, filter }, RequiredOutput::Rows(encoding)) => {
                let layout = RecordLayout::new(&filter.key, Left, vec![create_row_field(encoding)]);
                PhysicalPlan::KeyFileFilter {
                    input: self.lower(input, RequiredOutput::Records(layout))?.into(),
                    filter,
                }
            }
            _ => return Err(create_shape_error()),
        })
    }

    fn lower_join<'a>(
        &self,
        logical: &'a LogicalJoin,
        filter: Option<&'a Expr>,
        outputs: &'a [OutputColumn],
        required: RequiredOutput,
    ) -> Result<Box<PhysicalJoin<'a>>> {
        let [unmatched_left, unmatched_right] = logical.sides.each_ref().map(|side| {
            let create_output =
                |path| self.create_table_output(&Output::file(path), &side.columns, UNMATCHED_BUDGET_DIVISOR);
            side.unmatched_path.as_ref().map(create_output).transpose()
        });
        let unmatched_outputs = [unmatched_left?, unmatched_right?];
        let encodings = JoinSide::BOTH.map(|side| Some(unmatched_outputs[side].as_ref()?.sink.encoding()));
        let (expressions, [left_layout, right_layout]) = LayoutBuilder::new(logical, outputs).build(
            &required,
            filter,
            (self.order, self.preserves_left_order),
            encodings,
        );
        let [left, right] = &logical.inputs;
        let mut required_outputs = match &required {
            RequiredOutput::Rows(_) => (0..outputs.len()).collect(),
            RequiredOutput::Records(layout) => layout.list_columns(),
        };
        required_outputs.sort_unstable();
        required_outputs.dedup();
        Ok(Box::new(PhysicalJoin {
            logical,
            filter,
            outputs,
            parent_key: if let RequiredOutput::Records(layout) = required { Some(layout.key) } else { None },
            required_outputs,
            input_payloads: [left_layout.payload.clone(), right_layout.payload.clone()],
            inputs: [
                self.lower(left, RequiredOutput::Records(left_layout))?,
                self.lower(right, RequiredOutput::Records(right_layout))?,
            ],
            expressions,
            unmatched_outputs,
            required_order: self.order,
            preserves_left_order: self.preserves_left_order,
            estimate: Estimate::default(),
            strategy: Default::default(),
            memory: Default::default(),
        }))
    }

    fn create_table_output(&self, output: &Output, columns: &[Column], budget_divisor: usize) -> Result<TableOutput> {
        let env = self.options.env;
        let options = get_write_options(output, env.memory_pool.limit_bytes() / budget_divisor);
        let sink = create_sink(&output.path, columns, &options, env)?;
        Ok(TableOutput { sink, path: Some(output.path.clone()), column_count: columns.len() })
    }

    fn create_directory_output(&self, output: &Output, columns: &[Column]) -> Result<TableOutput> {
        let (env, budget_bytes) = (self.options.env, self.options.env.memory_pool.limit_bytes());
        let memory_bytes = if output.partition_by.is_some() {
            (budget_bytes.saturating_sub(SMALL_BUDGET_BYTES) / PARTITIONED_BUDGET_DIVISOR)
                .max(budget_bytes / MIN_PARTITIONED_BUDGET_DIVISOR)
        } else {
            budget_bytes / RESULT_BUDGET_DIVISOR
        };
        let directory_options = DirectoryOptions {
            partition_columns: output.list_partition_columns(),
            max_file_bytes: output.max_file_size.map(|size| size.0),
            spill_compression: choose_compression(0, self.options),
            max_buffer_bytes: self.options.tuning.limit_table_bytes(usize::MAX),
        };
        let options = get_write_options(output, memory_bytes);
        let sink = create_directory_sink(&output.path, columns, &options, &directory_options, env)?;
        Ok(TableOutput { sink, path: None, column_count: columns.len() })
    }
}

fn get_write_options(output: &Output, memory_bytes: usize) -> WriteOptions {
    let Output { format, delimiter, parquet_compression, .. } = *output;
    WriteOptions { format, delimiter, parquet_compression, memory_bytes }
}

/// Returns the join below a projection, and the filter between them.
fn find_join(plan: &LogicalPlan) -> Option<(&LogicalJoin, Option<&Expr>)> {
    match plan {
        LogicalPlan::Join(join) => Some((join, None)),
        LogicalPlan::Filter { input, predicate } => Some((find_join(input)?.0, Some(predicate))),
        _ => None,
    }
}

/// Returns the columns of the result of `plan`, with names that are distinct for a reader that `ignores_case`.
fn list_result_columns(plan: &LogicalPlan, ignores_case: bool) -> Vec<Column> {
    match plan {
        LogicalPlan::Scan(scan) => scan.table.columns().to_vec(),
        LogicalPlan::Projection { input, outputs } => match find_join(input) {
            Some((join, _)) if ignores_case => list_case_insensitive_columns(join, outputs),
            _ => outputs.iter().map(|output| output.column.clone()).collect(),
        },
        _ => list_result_columns(&plan.inputs()[0], ignores_case),
    }
}

fn create_shape_error() -> Error {
    Error::internal("the optimized plan has a node with no physical operator")
}
