//! Builds the library's request from Python's keyword arguments.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use pyo3::prelude::*;
use spilljoin::option_parsing::{Character, InputOptions, OptionValues, add_storage_settings, parse_option};
use spilljoin::{Command, Error, Input, Join, Monitor, Output, Request, Result, Settings, Step};
use spilljoin_command::Invocation;

use crate::arrow_input::ImportedStream;
use crate::errors::to_python_error;

/// The value of one keyword, as `_options.py` normalizes it.
#[derive(FromPyObject)]
enum KeywordValue {
    Flag(bool),
    Text(OsString),
    List(Vec<String>),
}

/// A table, as `_tables.py` exports it.
#[derive(FromPyObject)]
enum TableArgument {
    /// A name for messages, and the stream.
    Arrow(String, Py<ImportedStream>),
    Paths(Vec<PathBuf>),
}

impl From<&TableArgument> for Input {
    fn from(table: &TableArgument) -> Self {
        match table {
            TableArgument::Arrow(name, stream) => stream.get().0.clone().with_name(name).into(),
            TableArgument::Paths(paths) => {
                let mut paths = paths.iter().cloned();
                Self::new(paths.next().unwrap_or_default()).with_additional_paths(paths.collect())
            }
        }
    }
}

/// The keywords of one step, by flag name. Those of the first step include the options of the whole job.
struct Keywords(HashMap<String, KeywordValue>);

impl OptionValues for Keywords {
    fn is_set(&self, name: &str) -> Result<bool> {
        match self.0.get(name) {
            None => Ok(false),
            Some(KeywordValue::Flag(is_set)) => Ok(*is_set),
            Some(_) => Err(Error::usage(format!("--{name} takes True or False"))),
        }
    }

    fn list_values(&self, name: &str) -> Result<Option<Vec<String>>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(KeywordValue::List(items)) => Ok(Some(items.clone())),
            Some(KeywordValue::Text(text)) if let Some(text) = text.to_str() => Ok(Some(vec![text.into()])),
            Some(_) => Err(Error::usage(format!("--{name} takes a UTF-8 string"))),
        }
    }
}

impl Keywords {
    fn parse_value<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        self.list_values(name)?.map(|values| parse_option(name, &values.join(","))).transpose()
    }

    fn get_path(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.0.get(name) {
            None => Ok(None),
            Some(KeywordValue::Text(path)) if !path.is_empty() => Ok(Some(path.into())),
            Some(_) => Err(Error::usage(format!("--{name} takes a path"))),
        }
    }

    fn build_step(&self, right: &TableArgument, shared: &Self) -> Result<Step> {
        Ok(Step {
            right: InputOptions { own: self, prefix: "right-", shared }.build_input(right)?,
            on: self.parse_value("on")?,
            left_on: self.parse_value("left-on")?,
            right_on: self.parse_value("right-on")?,
            how: self.parse_value("how")?.unwrap_or_default(),
            left_where: self.parse_value("left-where")?,
            right_where: self.parse_value("right-where")?,
            filter: self.parse_value("where")?,
            condition: self.parse_value("condition")?,
            select: self.parse_value("select")?,
            suffix: self.parse_value("suffix")?,
            matching: self.parse_value("match")?.unwrap_or_default(),
            validate: self.parse_value("validate")?,
            keep: self.parse_value("keep")?,
            asof: self.parse_value("asof")?,
            asof_nearest: self.is_set("asof-nearest")?,
            tolerance: self.parse_value("tolerance")?,
            indicator: self.parse_value("indicator")?,
            unmatched_left: self.get_path("unmatched-left")?,
            unmatched_right: self.get_path("unmatched-right")?,
        })
    }

    fn build_output(&self) -> Result<Output> {
        Ok(Output {
            format: self.parse_value("output-format")?,
            delimiter: self.parse_value("output-delimiter")?.map(|Character(delimiter)| delimiter),
            parquet_compression: self.parse_value("parquet-compression")?,
            partition_by: self.parse_value("partition-by")?,
            max_file_size: self.parse_value("max-file-size")?,
            overwrite: self.is_set("overwrite")?,
            ..self.get_path("output")?.map(Output::file).unwrap_or_default()
        })
    }

    fn build_settings(&self) -> Result<Settings> {
        let settings = Settings {
            memory: self.parse_value("memory")?,
            threads: self.parse_value::<std::num::NonZero<usize>>("threads")?.map(usize::from),
            temp_dir: self.get_path("temp-dir")?,
            max_temp: self.parse_value("max-temp")?,
            spill_compression: self.parse_value("spill-compression")?.unwrap_or_default(),
            rejects: self.get_path("rejects")?,
            stats: self.get_path("stats")?,
            strict: self.is_set("strict")?,
            ..Settings::default()
        };
        add_storage_settings(settings, self)
    }
}

/// A join with its output and its settings.
#[pyclass(frozen)]
pub(crate) struct JoinRequest {
    join: Join,
    output: Output,
    settings: Settings,
}

/// The right table of a step, and its keywords.
type StepArguments = (TableArgument, Vec<(String, KeywordValue)>);

#[pymethods]
impl JoinRequest {
    #[new]
    fn new(left: TableArgument, steps: Vec<StepArguments>) -> PyResult<Self> {
        Self::from_keywords(left, steps).map_err(to_python_error)
    }

    /// Parses the arguments of the spark-submit script, which are those of the command.
    #[staticmethod]
    fn from_command_line(arguments: Vec<OsString>) -> PyResult<Self> {
        // After a flag, a table that is named like a subcommand is parsed as a table.
        let arguments = ["spilljoin".into(), "--quiet".into()].into_iter().chain(arguments);
        let cause = match Invocation::parse(arguments) {
            Ok(Invocation::Run { request: Request { command: Command::Join(join), output, settings, .. }, .. }) => {
                return Ok(Self { join, output, settings });
            }
            Ok(_) => "only a join can be run here".into(),
            Err(error) => error.to_string(),
        };
        // The paragraphs after the first are about `--help`.
        let first_paragraph = cause.split("\n\n").next().unwrap_or_default();
        Err(to_python_error(Error::usage(first_paragraph.trim_start_matches("error: ").trim_end())))
    }

    #[getter]
    fn output_path(&self) -> PathBuf {
        self.output.path.clone()
    }

    #[getter]
    fn output_format(&self) -> Option<String> {
        self.output.format.map(|format| format.to_string())
    }

    #[getter]
    fn stats_path(&self) -> Option<PathBuf> {
        self.settings.stats.clone()
    }
}

impl JoinRequest {
    fn from_keywords(left: TableArgument, steps: Vec<StepArguments>) -> Result<Self> {
        let to_flag_name = |(name, value): (String, KeywordValue)| (name.replace('_', "-"), value);
        let to_keywords =
            |(right, keywords): StepArguments| (right, Keywords(keywords.into_iter().map(to_flag_name).collect()));
        let steps: Vec<_> = steps.into_iter().map(to_keywords).collect();
        let (_, shared) = steps.first().ok_or_else(|| Error::internal("a join has no step"))?;
        let join = Join {
            left: InputOptions { own: shared, prefix: "left-", shared }.build_input(&left)?,
            steps: steps.iter().map(|(right, own)| own.build_step(right, shared)).collect::<Result<_>>()?,
            strategy: shared.parse_value("strategy")?.unwrap_or_default(),
            order: shared.parse_value("order")?,
        };
        Ok(Self { join, output: shared.build_output()?, settings: shared.build_settings()? })
    }

    /// Returns the request of one execution, and the monitor that stops it.
    pub fn create_job(&self) -> (Join, Output, Settings, Monitor) {
        let monitor = Monitor::default();
        (self.join.clone(), self.output.clone(), self.settings.clone().with_monitor(monitor.clone()), monitor)
    }
}
