//! The join request.

use spilljoin_common::{Result, impl_builder_methods};
use spilljoin_execution::{Query, Settings, Stats};
use spilljoin_planner::{Order, Output, Step, Strategy, WriteTarget, check_chain};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, Input, TableSink};

/// A join of two tables, or a chain of more.
#[derive(Clone, Debug)]
pub struct Join {
    /// The first table.
    pub left: Input,
    /// The joins, in order.
    pub steps: Vec<Step>,
    /// The strategy of every step.
    pub strategy: Strategy,
    /// The order of the result, if one is required.
    pub order: Option<Order>,
}

impl_builder_methods!(Join {
    with_strategy(strategy: Strategy),
    with_order(order: Order => Some),
});

impl Join {
    /// Returns a join of two tables.
    pub fn new(left: impl Into<Input>, step: Step) -> Self {
        Self { left: left.into(), steps: vec![step], strategy: Strategy::Auto, order: None }
    }

    /// Joins the result so far with another table.
    ///
    /// ```
    /// # use spilljoin::{Join, Step};
    /// let join = Join::new("orders.csv", Step::on("customers.csv", "customer")).then(Step::on("skus.jsonl", "sku"));
    /// assert_eq!(join.steps.len(), 2);
    /// ```
    #[must_use]
    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Runs the join, and writes its result to `output`. Another thread can watch or stop it through a monitor:
    ///
    /// ```no_run
    /// # use spilljoin::{Join, Monitor, Output, Settings, Step};
    /// let monitor = Monitor::default();
    /// let settings = Settings::default().with_monitor(monitor.clone());
    /// let join = Join::new("orders.csv", Step::on("customers.csv", "customer"));
    /// let job = std::thread::spawn(move || join.run(&Output::file("out.csv"), &settings));
    /// println!("{:?}", monitor.progress());
    /// monitor.stop();
    /// let result = job.join();
    /// ```
    pub fn run(&self, output: &Output, settings: &Settings) -> Result<Stats> {
        self.prepare_query(settings.clone())?.run(WriteTarget::Table(output))
    }

    /// Runs the join into the sink that `create_sink` returns for the result's columns.
    #[doc(hidden)]
    pub fn run_into(
        &self,
        settings: &Settings,
        create_sink: impl FnOnce(&[Column], &RuntimeEnv) -> Result<Box<dyn TableSink>>,
    ) -> Result<Stats> {
        self.prepare_query(settings.clone())?.run(WriteTarget::Sink(Box::new(create_sink)))
    }

    /// Returns the plan as text, with the reasons for it. It reads only samples, and writes nothing.
    ///
    /// ```no_run
    /// # use spilljoin::{Join, Settings, Step};
    /// let join = Join::new("orders.csv", Step::on("customers.csv", "customer"));
    /// println!("{}", join.explain(&Settings::default())?);
    /// # Ok::<(), spilljoin::Error>(())
    /// ```
    pub fn explain(&self, settings: &Settings) -> Result<String> {
        self.explain_with_output(&Output::default(), settings)
    }

    /// Returns the plan that [`Self::run`] would execute for `output`, whose format takes a share of the budget.
    pub fn explain_with_output(&self, output: &Output, settings: &Settings) -> Result<String> {
        let settings = Settings { stats: None, rejects: None, ..settings.clone() };
        self.prepare_query(settings)?.explain(WriteTarget::Table(output))
    }

    fn prepare_query(&self, settings: Settings) -> Result<Query> {
        check_chain(&self.left, &self.steps, self.strategy)?;
        Query::prepare(settings, self.strategy, |binder| binder.bind_join(&self.left, &self.steps, self.order))
    }
}
