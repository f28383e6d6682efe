//! The query driver: binds, optimizes, plans and executes every command.

use std::collections::HashMap;

use spilljoin_common::Result;
use spilljoin_planner::{
    Binder, BoundQuery, Output, PhysicalPlan, PhysicalScan, QueryPlan, Strategy, WriteTarget, create_query_plan,
    format_plan, list_pair_count_warnings,
};
use spilljoin_sort::KeyOrder;
use spilljoin_types::ScanRequest;

use crate::catalog::bind_query;
use crate::context::ExecutionContext;
use crate::job::JobContext;
use crate::join::JoinOperator;
use crate::key_file::{KeyFileFilterOperator, write_key_file};
use crate::pipeline::{Downstream, Operator};
use crate::report::{Stats, collect_stats};
use crate::runtime_filter::ScanPushdown;
use crate::scan::{ScanOperator, sample_scan};
use crate::settings::Settings;
use crate::sort::SortOperator;
use crate::write::OutputSink;

/// A query whose inputs are open and whose logical plan is optimized.
pub struct Query {
    pub(crate) job: JobContext,
    pub(crate) bound: BoundQuery,
    /// The optimizer's warnings.
    pub(crate) warnings: Vec<String>,
    strategy: Strategy,
}

impl Query {
    /// Starts a job with `settings`, in which `bind` builds the logical plan, possibly more than once. Its joins
    /// use `strategy`.
    pub fn prepare(
        settings: Settings,
        strategy: Strategy,
        bind: impl Fn(Binder<'_>) -> Result<BoundQuery>,
    ) -> Result<Self> {
        let mut job = JobContext::new(settings)?;
        let (bound, warnings) = bind_query(&job, strategy, bind)?;
        job.reserve_loaded_code()?;
        Ok(Self { job, bound, warnings, strategy })
    }

    /// Returns the plan that [`Self::run`] would execute for `target`, followed by the optimizer's warnings.
    pub fn explain(&self, target: WriteTarget<'_>) -> Result<String> {
        let plan = self.create_plan(target)?;
        let tree = format_plan(&plan, self.job.env.memory_pool.limit_bytes());
        Ok(self.check_plan_warnings(&plan)?.iter().fold(tree, |text, warning| format!("{text}warning: {warning}\n")))
    }

    /// Executes the query, and commits its outputs.
    pub fn run(self, target: WriteTarget<'_>) -> Result<Stats> {
        let table_output = if let WriteTarget::Table(output) = target { Some(output) } else { None };
        table_output.map_or(Ok(()), Output::validate)?;
        // The files are created before the inputs are sampled, so that a bad path fails at once, and so that the reader
        // of a FIFO sees its end if planning fails.
        let mut files = HashMap::new();
        for path in target.path().into_iter().chain(self.bound.plan.list_unmatched_paths()) {
            let file = self.job.create_output(path).map_err(|error| match table_output {
                Some(output) if output.path == path && self.job.is_directory(path) => {
                    error.remedy("end the path with / to write part files into the directory")
                }
                _ => error,
            });
            files.insert(path.to_owned(), file?);
        }
        let directory_output = table_output.filter(|output| output.is_directory());
        let directory = directory_output.map(|output| self.job.create_directory(output)).transpose()?;
        let plan = self.create_plan(target)?;
        let warnings = self.check_plan_warnings(&plan)?;
        self.job.monitor.publish_warnings(&warnings);
        let outputs = plan.root.list_table_outputs();
        if let Some(directory) = &directory {
            outputs[0].sink.open_directory(directory.directory.clone(), plan.memory.thread_count);
        }
        for output in &outputs {
            if let Some(path) = &output.path {
                output.sink.open(files[path].clone());
            }
        }
        let context = ExecutionContext::new(&self.job, &plan);
        let input = create_operator(&plan.root.inputs()[0], &context);
        if let PhysicalPlan::WriteKeyFile { key, path, false_positive_rate, .. } = &plan.root {
            write_key_file(&*input, key, files[path].clone(), *false_positive_rate, &context)?;
        } else {
            let pushdown = ScanPushdown::new(KeyOrder::Bytes, &context.metrics.root_keys);
            input.execute(&pushdown, Downstream::Rows(&OutputSink::new(&*outputs[0].sink, &context)))?;
        }
        if directory.is_some() {
            self.job.monitor.begin_stage("write the directory", None);
        }
        outputs.iter().try_for_each(|output| output.sink.finish())?;
        let stats = collect_stats(&plan, &context.metrics, &warnings, &self.job.env);
        let stats = Stats { stages: context.stages.lock().clone(), ..stats };
        // This closes the spill files, which a sync of the whole file system would write to disk.
        drop(input);
        drop(context);
        drop(plan);
        self.job.commit(stats, directory.as_ref())
    }

    /// Returns the warnings that are known before `plan` runs, or fails with them in a strict job.
    fn check_plan_warnings(&self, plan: &QueryPlan<'_>) -> Result<Vec<String>> {
        let warnings = [self.warnings.clone(), list_pair_count_warnings(&plan.root)].concat();
        self.job.settings.check_warnings(&warnings).map(|()| warnings)
    }

    pub(crate) fn create_plan(&self, target: WriteTarget<'_>) -> Result<QueryPlan<'_>> {
        let options = self.job.get_planner_options(self.strategy);
        let sampler = |scan: &PhysicalScan<'_>, request: &ScanRequest| {
            sample_scan(scan, request, options.tuning.get_hash_order(), options.env)
        };
        create_query_plan(&self.bound, target, options, &sampler)
    }
}

/// Builds the operator tree for `node`.
pub(crate) fn create_operator<'a>(
    node: &'a PhysicalPlan<'a>,
    context: &'a ExecutionContext<'a>,
) -> Box<dyn Operator + 'a> {
    match node {
        PhysicalPlan::Scan(plan) => Box::new(ScanOperator { plan, context }),
        PhysicalPlan::Join(plan) => Box::new(JoinOperator {
            plan,
            context,
            inputs: plan.inputs.each_ref().map(|input| create_operator(input, context)),
        }),
        PhysicalPlan::Sort { input } => Box::new(SortOperator { input: create_operator(input, context), context }),
        PhysicalPlan::KeyFileFilter { input, filter } => {
            Box::new(KeyFileFilterOperator { input: create_operator(input, context), filter, context })
        }
        // A write is the sink at the root of a plan, and `Query::run` feeds it.
        PhysicalPlan::Write { input, .. } | PhysicalPlan::WriteKeyFile { input, .. } => create_operator(input, context),
    }
}
