//! The parsing of option values, which the command line and the Python package share.

use std::str::FromStr;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_execution::Settings;
use spilljoin_storage::StorageOption;
use spilljoin_types::Input;

/// Parses the `text` of the option `--name`.
pub fn parse_option<T: FromStr<Err: ToString>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| {
        Error::usage(format!("invalid value '{}' for --{name}: {}", format_for_message(text), error.to_string()))
    })
}

/// One ASCII character. It also parses from `tab` and `\t`.
#[derive(Clone, Copy, Debug)]
pub struct Character(pub u8);

impl FromStr for Character {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.as_bytes() {
            [byte] => Ok(Self(*byte)),
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            _ => Err("give one ASCII character, or tab"),
        }
    }
}

/// The values of named options. A name is that of the flag, without `--`.
pub trait OptionValues {
    /// Returns whether the boolean option `name` is set.
    fn is_set(&self, name: &str) -> Result<bool>;

    /// Returns the values of the option `name`, if it is present.
    fn list_values(&self, name: &str) -> Result<Option<Vec<String>>>;
}

/// The options of one input: those in `own` that start with `prefix`, or else those without it in `shared`.
pub struct InputOptions<'a> {
    /// The options of the input's step.
    pub own: &'a dyn OptionValues,
    /// `left-`, `right-` or empty.
    pub prefix: &'a str,
    /// The options of the whole job.
    pub shared: &'a dyn OptionValues,
}

impl InputOptions<'_> {
    /// Returns `table` with these options.
    pub fn build_input(&self, table: impl Into<Input>) -> Result<Input> {
        let table: Input = table.into();
        if table.list_paths().any(|path| path.as_os_str().is_empty()) {
            return Err(Error::usage("the path of a table is empty"));
        }
        let quote = match self.parse_value::<String>("quote")?.as_deref() {
            None => None,
            Some("none") => Some(None),
            Some(_) => Some(self.parse_value("quote")?.map(|Character(quote)| quote)),
        };
        // An input's own choice between the two header options overrides the shared one.
        let has_own_header_option = self.is_own_set("header")? || self.is_own_set("no-header")?;
        let get_header_option =
            |name| if has_own_header_option { self.is_own_set(name) } else { self.shared.is_set(name) };
        let split_names = |(_, lists): (String, Vec<String>)| lists.join(",").split(',').map(String::from).collect();
        let ignores_filename = table.source.is_some() && self.is_shared("filename-column")?;
        let filename_column = self.parse_value("filename-column")?.filter(|_| !ignores_filename);
        Ok(Input {
            format: self.parse_value("format")?,
            delimiter: self.parse_value("delimiter")?.map(|Character(delimiter)| delimiter),
            quote,
            header: get_header_option("header")?,
            no_header: get_header_option("no-header")?,
            columns: self.find_values("columns")?.map(split_names),
            skip: self.parse_value("skip")?,
            null: self.find_values("null")?.map(|(_, null_values)| null_values).unwrap_or_default(),
            no_backslash_null: self.is_set("no-backslash-null")?,
            no_hive_partitions: self.is_set("no-hive-partitions")?,
            encoding: self.parse_value("encoding")?,
            bad_rows: self.parse_value("bad-rows")?.unwrap_or_default(),
            table_version: self.parse_value("table-version")?,
            is_table_version_shared: self.is_shared("table-version")?,
            filename_column,
            storage_options: parse_storage_options(self.own, self.prefix)?,
            credentials: self.parse_value("credentials")?,
            ..table
        })
    }

    fn is_own_set(&self, name: &str) -> Result<bool> {
        self.own.is_set(&format!("{}{name}", self.prefix))
    }

    /// Returns whether the option `name` applies in its unprefixed form.
    fn is_shared(&self, name: &str) -> Result<bool> {
        Ok(self.find_values(name)?.is_some_and(|(full_name, _)| full_name == name))
    }

    fn is_set(&self, name: &str) -> Result<bool> {
        Ok(self.is_own_set(name)? || self.shared.is_set(name)?)
    }

    /// Returns the full name and the values of the option that applies.
    fn find_values(&self, name: &str) -> Result<Option<(String, Vec<String>)>> {
        let own_name = format!("{}{name}", self.prefix);
        Ok(match self.own.list_values(&own_name)?.filter(|values| !values.is_empty()) {
            Some(values) => Some((own_name, values)),
            None => self.shared.list_values(name)?.map(|values| (name.into(), values)),
        })
    }

    fn parse_value<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        self.find_values(name)?.map(|(name, values)| parse_option(&name, &values.join(","))).transpose()
    }
}

/// Returns `settings` with the options of object stores in `values`, which also apply to outputs and key files.
pub fn add_storage_settings(settings: Settings, values: &dyn OptionValues) -> Result<Settings> {
    let credentials = values.list_values("credentials")?.map(|words| parse_option("credentials", &words.join(",")));
    Ok(Settings {
        storage_options: parse_storage_options(values, "")?,
        credentials: credentials.transpose()?.unwrap_or_default(),
        ..settings
    })
}

fn parse_storage_options(values: &dyn OptionValues, prefix: &str) -> Result<Vec<StorageOption>> {
    values.list_values(&format!("{prefix}storage-option"))?.iter().flatten().map(|text| text.parse()).collect()
}
