//! Runs plans on two small CSV files, with two threads and tiny batches.

use std::path::PathBuf;

use spilljoin_common::{MIB, Result, Size};
use spilljoin_planner::{Binder, BoundQuery, Order, Output, Step, Strategy, WriteTarget};
use spilljoin_types::Input;
use tempfile::TempDir;

use crate::{Query, Settings, Stats};

pub struct Fixture {
    directory: TempDir,
    pub inputs: [Input; 2],
    pub settings: Settings,
    pub order: Option<Order>,
}

impl Fixture {
    pub fn new(left: &str, right: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let inputs = [("left.csv", left), ("right.csv", right)].map(|(name, text)| {
            std::fs::write(directory.path().join(name), text).unwrap();
            directory.path().join(name).into()
        });
        let mut settings = Settings::default().with_memory(Size::of(64 * MIB)).with_threads(2);
        settings.tuning.batch_bytes = Some(64);
        Self { directory, inputs, settings, order: None }
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the output lines after the header, and the statistics.
    pub fn run(
        &self,
        strategy: Strategy,
        bind: impl Fn(Binder<'_>) -> Result<BoundQuery>,
    ) -> Result<(Vec<String>, Stats)> {
        let output = Output::file(self.get_path("out.csv"));
        let stats = Query::prepare(self.settings.clone(), strategy, bind)?.run(WriteTarget::Table(&output))?;
        Ok((std::fs::read_to_string(output.path).unwrap().lines().skip(1).map(String::from).collect(), stats))
    }

    /// Joins the left file with the right one once for each of `steps`.
    pub fn try_run_chain(&self, strategy: Strategy, steps: &[Step]) -> Result<(Vec<String>, Stats)> {
        let steps = Vec::from_iter(steps.iter().map(|step| Step { right: self.inputs[1].clone(), ..step.clone() }));
        self.run(strategy, |binder| binder.bind_join(&self.inputs[0], &steps, self.order))
    }

    pub fn run_join(&self, strategy: Strategy, step: Step) -> (Vec<String>, Stats) {
        self.try_run_chain(strategy, &[step]).unwrap()
    }

    /// Like [`Self::run_join`], with the lines sorted.
    pub fn run_unordered_join(&self, strategy: Strategy, step: Step) -> (Vec<String>, Stats) {
        let (mut rows, stats) = self.run_join(strategy, step);
        rows.sort();
        (rows, stats)
    }
}

/// Returns a CSV table with the column `k`, and a row for each of `keys`.
pub fn create_key_table(keys: impl Iterator<Item = usize>) -> String {
    keys.fold("k\n".into(), |text, key| text + &format!("{key:05}\n"))
}
