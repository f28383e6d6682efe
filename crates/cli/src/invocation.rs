//! Converts a command line to the library's request.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, FromArgMatches};
use spilljoin::{Command, Join, Keyed, Match, Output, Request, Settings, Step};

use crate::chain::split_steps;
use crate::flags::{self, JoinFlags, KeyedFlags, MatchFlag, OutputFlags, RunFlags, StepFlags, Subcommands};
use crate::input_flags::{add_storage_flags, build_input};
use crate::reference;

/// A parsed command line.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Invocation {
    /// Runs `request`, with no progress, notes or summary if it `is_quiet`.
    Run { request: Request, is_quiet: bool },
    /// Prints the plan of a join.
    Explain(Request),
    /// Prints this text.
    Print(Vec<u8>),
}

impl Invocation {
    /// Parses `arguments`, of which the first is the program's name.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, clap::Error> {
        let (mut command, mut step_command) = (flags::create_command(), flags::create_step_command());
        let mut segments = split_steps(arguments, &command, &step_command).into_iter();
        let first = command.try_get_matches_from_mut(segments.next().unwrap_or_default());
        let first = first.map_err(|error| describe_third_table(error, &mut command))?;
        let later: Vec<_> =
            segments.map(|segment| step_command.try_get_matches_from_mut(segment)).collect::<Result<_, _>>()?;
        if let Some((_, matches)) = first.subcommand() {
            if !later.is_empty() {
                return Err(step_command.error(ErrorKind::ArgumentConflict, "only a join can be followed by `then`"));
            }
            return Self::from_subcommand(Subcommands::from_arg_matches(&first)?, matches);
        }
        let JoinFlags { left, order, strategy, explain } = JoinFlags::from_arg_matches(&first)?;
        let steps = [&first].into_iter().chain(&later).map(|own| build_step(own, &first)).collect::<Result<_, _>>()?;
        let join =
            Join { left: build_input(left.unwrap_or_default(), &first, "left-", &first)?, steps, strategy, order };
        let run_flags = RunFlags::from_arg_matches(&first)?;
        let is_quiet = run_flags.quiet;
        let request = Request::new(
            Command::Join(join),
            OutputFlags::from_arg_matches(&first)?.into(),
            add_storage_flags(run_flags.into(), &first)?,
        );
        Ok(if explain { Self::Explain(request) } else { Self::Run { request, is_quiet } })
    }

    fn from_subcommand(subcommand: Subcommands, matches: &ArgMatches) -> Result<Self, clap::Error> {
        let build_run = |flags: KeyedFlags, output: Output, create_command: &dyn Fn(Keyed) -> Command| {
            let KeyedFlags { table, on, filter, matching, run } = flags;
            let input = build_input(table, matches, "", matches)?;
            let command = create_command(Keyed { input, on: on.join(","), filter, matching: matching.into() });
            Ok(Self::Run {
                is_quiet: run.quiet,
                request: Request::new(command, output, add_storage_flags(run.into(), matches)?),
            })
        };
        match subcommand {
            Subcommands::Sort { table, output } => build_run(table, output.into(), &Command::Sort),
            Subcommands::Keys { table, output, bloom } => {
                build_run(table, Output::file(output), &|table| Command::SaveKeys(table, bloom))
            }
            Subcommands::Filter { table, output, keys } => {
                build_run(table, output.into(), &|table| Command::Filter(table, PathBuf::clone(&keys)))
            }
            Subcommands::Completions { shell } => Ok(Self::Print(reference::generate_completions(shell))),
            Subcommands::Man => Ok(Self::Print(reference::generate_man_page())),
        }
    }
}

/// Rewrites the error for a third table, which clap takes for a subcommand.
fn describe_third_table(error: clap::Error, command: &mut clap::Command) -> clap::Error {
    match (error.kind(), error.get(ContextKind::InvalidSubcommand)) {
        (ErrorKind::ArgumentConflict, Some(argument)) => {
            let argument = spilljoin_storage::format_location(argument.to_string().as_ref());
            let help = "help: the tables come first, as in `spilljoin A B --on KEYS then C --on KEYS`";
            command.error(error.kind(), format!("a join takes two tables, and '{argument}' would be a third\n  {help}"))
        }
        _ => error,
    }
}

fn build_step(own: &ArgMatches, shared: &ArgMatches) -> Result<Step, clap::Error> {
    let flags = StepFlags::from_arg_matches(own)?;
    let join_list = |items: Vec<String>| (!items.is_empty()).then(|| items.join(","));
    Ok(Step {
        right: build_input(flags.right.unwrap_or_default(), own, "right-", shared)?,
        on: join_list(flags.on),
        left_on: join_list(flags.left_on),
        right_on: join_list(flags.right_on),
        how: flags.how,
        left_where: flags.left_where,
        right_where: flags.right_where,
        filter: flags.filter,
        condition: flags.condition,
        select: join_list(flags.select),
        suffix: flags.suffix,
        matching: flags.matching.into(),
        validate: flags.validate,
        keep: flags.keep,
        asof: flags.asof,
        asof_nearest: flags.asof_nearest,
        tolerance: flags.tolerance,
        indicator: flags.indicator,
        unmatched_left: flags.unmatched_left,
        unmatched_right: flags.unmatched_right,
    })
}

impl From<MatchFlag> for Match {
    fn from(flag: MatchFlag) -> Self {
        flag.rules.into_iter().fold(Self::default(), Self::with)
    }
}

impl From<OutputFlags> for Output {
    fn from(flags: OutputFlags) -> Self {
        Self {
            path: flags.output,
            format: flags.output_format,
            delimiter: flags.output_delimiter.map(|character| character.0),
            parquet_compression: flags.parquet_compression,
            partition_by: (!flags.partition_by.is_empty()).then(|| flags.partition_by.join(",")),
            max_file_size: flags.max_file_size,
            overwrite: flags.overwrite,
        }
    }
}

impl From<RunFlags> for Settings {
    fn from(flags: RunFlags) -> Self {
        let RunFlags { memory, threads, temp_dir, max_temp, spill_compression, rejects, stats, strict, .. } = flags;
        let threads = threads.map(usize::from);
        Self { memory, threads, temp_dir, max_temp, spill_compression, rejects, stats, strict, ..Self::default() }
    }
}
