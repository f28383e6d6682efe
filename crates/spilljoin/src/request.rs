//! The typed request that the command line and the Python package build.

use std::path::PathBuf;

use spilljoin_common::Result;
use spilljoin_execution::{Settings, Stats};
use spilljoin_planner::Output;
use spilljoin_types::Input;

use crate::join::Join;
use crate::keyed::Keyed;

/// A command with its output and its settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The operation and its inputs.
    pub command: Command,
    /// The destination of the result.
    pub output: Output,
    /// The resources of the job.
    pub settings: Settings,
}

/// An operation on tables.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Command {
    /// See [`Join::run`].
    Join(Join),
    /// See [`Keyed::sort`].
    Sort(Keyed),
    /// See [`Keyed::save_keys`]. The second field is the false-positive rate.
    SaveKeys(Keyed, Option<f64>),
    /// See [`Keyed::filter_by`]. The second field is the key file.
    Filter(Keyed, PathBuf),
}

impl Request {
    /// Returns a request to run `command`.
    pub fn new(command: Command, output: Output, settings: Settings) -> Self {
        Self { command, output, settings }
    }

    /// Runs the command.
    pub fn run(&self) -> Result<Stats> {
        let Self { command, output, settings } = self;
        match command {
            Command::Join(join) => join.run(output, settings),
            Command::Sort(table) => table.sort(output, settings),
            Command::SaveKeys(table, rate) => table.save_keys(&output.path, *rate, settings),
            Command::Filter(table, keys) => table.filter_by(keys, output, settings),
        }
    }

    /// Returns the input tables, in order.
    pub fn list_inputs(&self) -> Vec<&Input> {
        match &self.command {
            Command::Join(join) => [&join.left].into_iter().chain(join.steps.iter().map(|step| &step.right)).collect(),
            Command::Sort(table) | Command::SaveKeys(table, _) | Command::Filter(table, _) => vec![&table.input],
        }
    }
}
