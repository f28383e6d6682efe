//! The flags that describe an input table. Each has an unprefixed, a `left-` and a `right-` form.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches};
use spilljoin::option_parsing::{InputOptions, OptionValues, add_storage_settings};
use spilljoin::{Credentials, Input, Settings};

use crate::value_parser::{create_parser, to_clap_error};

const HEADING: &str = "Inputs (write --left-NAME or --right-NAME for one of them)";

/// Returns the flags whose names start with `prefix`. The help lists only the unprefixed ones.
pub(crate) fn create_flags(prefix: &str) -> [Arg; 16] {
    let flag = |name: &str, value: &'static str, help: &'static str| {
        let name = format!("{prefix}{name}");
        Arg::new(&name).long(name).value_name(value).help(help).help_heading(HEADING).hide(!prefix.is_empty())
    };
    let switch = |name: &str, help: &'static str| flag(name, "", help).value_name(None).action(ArgAction::SetTrue);
    [
        flag("format", "FORMAT", "csv, tsv, jsonl or parquet [default: found from the file]"),
        flag("delimiter", "CHAR", "The separator, or tab [default: found from the key's name]"),
        flag("quote", "CHAR", "The quote character, or none [default: \"]"),
        switch("header", "The first row is a header, even where it could be data")
            .conflicts_with(format!("{prefix}no-header")),
        switch("no-header", "The first row is data; columns are named by number from 1"),
        flag("columns", "NAMES", "Names for the columns, with commas between. Goes with --header or --no-header"),
        flag("skip", "N", "The number of lines above the header"),
        flag("null", "WORD", "A field that means null, besides the empty one. May be repeated")
            .action(ArgAction::Append)
            .allow_hyphen_values(true),
        switch("no-backslash-null", r"An unquoted \N is text and not null"),
        switch("no-hive-partitions", "Directory names such as day=01 do not become columns"),
        flag(
            "encoding",
            "LABEL",
            "The text's encoding, such as windows-1252 [default: UTF-8, or UTF-16 with its mark]",
        ),
        flag("bad-rows", "ACTION", "The action for a row that cannot be read. Pad fills short rows [default: error]")
            .value_parser(create_parser::<String>(&["error", "pad", "skip"])),
        flag("table-version", "N", "The version of a Delta table [default: its latest]"),
        flag("filename-column", "NAME", "Add a column that has each row's file"),
        flag("storage-option", "KEY=VALUE", "A setting of the object store, also for outputs. May be repeated")
            .action(ArgAction::Append),
        flag("credentials", "SOURCE", "Only instance contacts the cloud's metadata service [default: auto]")
            .value_parser(create_parser::<String>(Credentials::KEYWORDS)),
    ]
}

/// Returns the table at `path`, with its `own` flags that start with `prefix`, or else the `shared` ones.
pub(crate) fn build_input(
    path: PathBuf,
    own: &ArgMatches,
    prefix: &str,
    shared: &ArgMatches,
) -> Result<Input, clap::Error> {
    InputOptions { own: &FlagValues(own), prefix, shared: &FlagValues(shared) }.build_input(path).map_err(to_clap_error)
}

/// Returns `settings` with the unprefixed flags of object stores in `matches`.
pub(crate) fn add_storage_flags(settings: Settings, matches: &ArgMatches) -> Result<Settings, clap::Error> {
    add_storage_settings(settings, &FlagValues(matches)).map_err(to_clap_error)
}

struct FlagValues<'a>(&'a ArgMatches);

impl OptionValues for FlagValues<'_> {
    fn is_set(&self, name: &str) -> spilljoin::Result<bool> {
        Ok(self.0.get_flag(name))
    }

    fn list_values(&self, name: &str) -> spilljoin::Result<Option<Vec<String>>> {
        Ok(self.0.get_many::<String>(name).map(|values| values.cloned().collect()))
    }
}
