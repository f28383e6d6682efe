//! The flag definitions, from which the help, the reference, the man page and the completions are generated.

use std::path::PathBuf;

use clap::{Args, Command, Subcommand};
use spilljoin::option_parsing::Character;
use spilljoin::{Format, How, Keep, Match, Order, ParquetCompression, Size, SpillCompression, Strategy, Validate};

use crate::input_flags::create_flags;
use crate::value_parser::create_parser;

const ABOUT: &str = "Join tables far larger than memory, inside a memory budget.

Examples:
  # Orders of the customers in area code 415, in 256 MiB whatever the size of the files
  spilljoin orders.csv customers.csv --on customer --where \"phone LIKE '415-%'\" -m 256MiB -o out.csv

  # Orders whose customer is unknown
  spilljoin orders.csv customers.csv --on customer --how anti

  # A chain: the result so far is the left table of the next join
  spilljoin 'items/*.csv.zst' orders.parquet --on order then skus.jsonl --on sku -o out.parquet

A table is a CSV, TSV, JSON Lines or Parquet file, a quoted glob, a directory, a Delta table,
a pipe, or - for standard input. Text may be compressed with gzip or zstd. A path may start with
s3://, gs://, az:// or https://.";

/// Returns the definition of the command line up to the first `then`.
pub(crate) fn create_command() -> Command {
    let command = Command::new("spilljoin")
        .version(env!("CARGO_PKG_VERSION"))
        .override_usage(
            "spilljoin LEFT RIGHT --on KEYS [FLAGS] [then TABLE --on KEYS [FLAGS]]...\n       spilljoin COMMAND ...",
        )
        .args_conflicts_with_subcommands(true)
        .subcommand_negates_reqs(true)
        .disable_help_subcommand(true)
        .arg_required_else_help(true);
    let command = OutputFlags::augment_args(StepFlags::augment_args(command));
    let command = JoinFlags::augment_args(command.next_help_heading(None)).mut_arg("right", |right| right.index(2));
    let command = RunFlags::augment_args(command).args(["", "left-", "right-"].into_iter().flat_map(create_flags));
    let add_input_flags = |command: Command| command.args(create_flags(""));
    let command = Subcommands::augment_subcommands(command).about(ABOUT).long_about(None);
    ["sort", "keys", "filter"].into_iter().fold(command, |command, name| command.mut_subcommand(name, add_input_flags))
}

/// Returns the definition of the arguments after a `then`.
pub(crate) fn create_step_command() -> Command {
    StepFlags::augment_args(Command::new("then")).args(create_flags("right-")).about(None)
}

#[derive(Args)]
pub(crate) struct JoinFlags {
    /// The left table
    #[arg(required = true, index = 1)]
    pub left: Option<PathBuf>,
    /// Order the result: by the left table's order, or by key. It holds at any size
    #[arg(long, help_heading = "Output", value_parser = create_parser::<Order>(Order::KEYWORDS))]
    pub order: Option<Order>,
    /// Force a strategy
    #[arg(long, help_heading = "Running", default_value_t, value_parser = create_parser::<Strategy>(Strategy::KEYWORDS))]
    pub strategy: Strategy,
    /// Print the plan and the reasons for it; run nothing
    #[arg(long, help_heading = "Running")]
    pub explain: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The join")]
pub(crate) struct StepFlags {
    /// The right table
    #[arg(required = true, help_heading = None)]
    pub right: Option<PathBuf>,
    /// Keys that are named alike on both sides. The output has each once
    #[arg(long, value_name = "KEYS")]
    pub on: Vec<String>,
    /// The left keys, each a column or an expression, where the sides differ
    #[arg(long, value_name = "KEYS")]
    pub left_on: Vec<String>,
    /// The right keys, in the same order
    #[arg(long, value_name = "KEYS")]
    pub right_on: Vec<String>,
    /// The type of join. Semi and anti give left columns only
    #[arg(long, value_name = "TYPE", default_value_t, value_parser = create_parser::<How>(How::KEYWORDS))]
    pub how: How,
    /// Filter the left table before the join
    #[arg(long, value_name = "PREDICATE", allow_hyphen_values = true)]
    pub left_where: Option<String>,
    /// Filter the right table before the join
    #[arg(long, value_name = "PREDICATE", allow_hyphen_values = true)]
    pub right_where: Option<String>,
    /// Filter the result, as SQL's WHERE does
    #[arg(long = "where", value_name = "PREDICATE", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// A further predicate for a pair to match, as in SQL's ON. Outer rows survive it, and a range in it is indexed
    #[arg(long, value_name = "PREDICATE", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// The output's columns: names, left.*, right.x, or EXPRESSION AS name
    #[arg(long, value_name = "LIST")]
    pub select: Vec<String>,
    /// Appended to a right column name that collides with a left one [default: _right]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub suffix: Option<String>,
    #[command(flatten)]
    pub matching: MatchFlag,
    /// Fail if a key repeats on a side marked 1
    #[arg(long, value_name = "SHAPE", value_parser = create_parser::<Validate>(Validate::KEYWORDS))]
    pub validate: Option<Validate>,
    /// Use one right row per key, by its position in the input
    #[arg(long, value_name = "ROW", value_parser = create_parser::<Keep>(Keep::KEYWORDS))]
    pub keep: Option<Keep>,
    /// Use the nearest right row that satisfies an inequality such as 'timestamp(left.at) >= right.at'
    #[arg(long, value_name = "PREDICATE")]
    pub asof: Option<String>,
    /// Let that row be the nearest in either direction. On a tie it is the one that satisfies --asof
    #[arg(long)]
    pub asof_nearest: bool,
    /// The maximum distance of that row: a number, or a duration such as 90s, 1h or 2d
    #[arg(long, value_name = "DISTANCE")]
    pub tolerance: Option<String>,
    /// Add a column that holds both, left or right
    #[arg(long, value_name = "NAME")]
    pub indicator: Option<String>,
    /// Also write the left rows that have no match
    #[arg(long, value_name = "FILE")]
    pub unmatched_left: Option<PathBuf>,
    /// Also write the right rows that have no match
    #[arg(long, value_name = "FILE")]
    pub unmatched_right: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct MatchFlag {
    /// Compare keys loosely, by any of trim, case, unicode, number and blanks. The output is unchanged
    #[arg(long = "match", value_name = "RULES", value_parser = create_parser::<Match>(&[]))]
    pub rules: Vec<Match>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct OutputFlags {
    /// The output file, whose extension picks format and compression, or a directory that ends with /
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    pub output: PathBuf,
    /// csv, tsv, jsonl or parquet, whatever the extension
    #[arg(long, value_name = "FORMAT", value_parser = create_parser::<Format>(&[]))]
    pub output_format: Option<Format>,
    /// The output's separator
    #[arg(long, value_name = "CHAR", value_parser = create_parser::<Character>(&[]))]
    pub output_delimiter: Option<Character>,
    /// The codec of Parquet pages [default: snappy, and copied columns keep theirs]
    #[arg(long, value_name = "CODEC", value_parser = create_parser::<ParquetCompression>(ParquetCompression::KEYWORDS))]
    pub parquet_compression: Option<ParquetCompression>,
    /// The columns whose values become name=value subdirectories of the output directory
    #[arg(long, value_name = "LIST")]
    pub partition_by: Vec<String>,
    /// The size at which a part file of the output directory ends
    #[arg(long, value_name = "SIZE", value_parser = create_parser::<Size>(&[]))]
    pub max_file_size: Option<Size>,
    /// Replace the earlier result in the output directory
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub(crate) struct RunFlags {
    /// The maximum resident memory for the whole process, such as 256MiB or 2G [default: half of RAM]
    #[arg(short, long, value_name = "SIZE", value_parser = create_parser::<Size>(&[]))]
    pub memory: Option<Size>,
    /// The maximum number of threads [default: one for each core, as far as the budget allows]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: Option<u16>,
    /// The directory for temporary files [default: TMPDIR, or else one on disk]
    #[arg(long, value_name = "DIRECTORY")]
    pub temp_dir: Option<PathBuf>,
    /// The maximum total size of the temporary files
    #[arg(long, value_name = "SIZE", value_parser = create_parser::<Size>(&[]))]
    pub max_temp: Option<Size>,
    /// auto, none, zstd or zstd:LEVEL. Auto compresses a spill that is large relative to free RAM or disk
    #[arg(long, value_name = "CODEC", default_value = "auto", value_parser = create_parser::<SpillCompression>(&[]))]
    pub spill_compression: SpillCompression,
    /// Write the rows that --bad-rows skip leaves out
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Write statistics as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    /// Fail on any warning, before any output is replaced
    #[arg(long)]
    pub strict: bool,
    /// No progress, summary or notes. Warnings are still shown
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
pub(crate) struct KeyedFlags {
    /// The table
    pub table: PathBuf,
    /// Its keys, each a column or an expression
    #[arg(long, value_name = "KEYS", required = true)]
    pub on: Vec<String>,
    /// Use only the rows that satisfy this predicate
    #[arg(long = "where", value_name = "PREDICATE", allow_hyphen_values = true)]
    pub filter: Option<String>,
    #[command(flatten)]
    pub matching: MatchFlag,
    #[command(flatten)]
    pub run: RunFlags,
}

#[derive(Subcommand)]
pub(crate) enum Subcommands {
    /// Sort a table by key, so that later joins of it spill nothing
    Sort {
        #[command(flatten)]
        table: KeyedFlags,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Save a table's keys, to filter another table with elsewhere
    Keys {
        /// Save a Bloom filter that lets this share of other keys pass, such as 0.01
        #[arg(long, value_name = "RATE")]
        bloom: Option<f64>,
        /// The key file
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        table: KeyedFlags,
    },
    /// Keep the rows whose key is in a key file or, if that is a Bloom filter, may be
    Filter {
        /// A file that `spilljoin keys` wrote
        #[arg(long, value_name = "FILE")]
        keys: PathBuf,
        #[command(flatten)]
        table: KeyedFlags,
        #[command(flatten)]
        output: OutputFlags,
    },
    /// Print completions for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}
