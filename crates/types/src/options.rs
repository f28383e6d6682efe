//! Options for reading an input.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::{Credentials, RuntimeEnv, StorageOption};

use crate::{Column, Format, TableProvider, find_column, normalize_column_name};

/// What to do with a row that has the wrong number of fields or cannot be parsed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BadRows {
    /// Fail the job.
    #[default]
    Error,
    /// Pad a short row with nulls. Any other bad row fails the job.
    Pad,
    /// Skip the row, and count it.
    Skip,
}

/// Receives the raw bytes of skipped rows, each with its line ending.
pub type RejectedRowHandler = Arc<dyn Fn(&[u8]) -> Result<()> + Send + Sync>;

/// One item of a key list, before it is bound to a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyName {
    /// The text of the item, which may be a column name.
    pub text: String,
    /// The columns that the item refers to if it is parsed as an expression.
    pub referenced_columns: Vec<String>,
}

impl KeyName {
    /// Returns whether `header` has the columns that this item refers to.
    pub fn matches_header<'a>(&self, header: impl Iterator<Item = &'a str> + Clone) -> bool {
        let has_column = |name: &String| !find_column(header.clone(), name).is_empty();
        has_column(&self.text)
            || (!self.referenced_columns.is_empty() && self.referenced_columns.iter().all(has_column))
    }

    /// Rejects a file whose `file_columns` lack a column that this item resolves to in `table`. The names must be
    /// exactly equal.
    pub fn check_file<'a>(&self, table: &[Column], file_columns: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        let resolve = |name| find_column(table.iter().map(|column| &*column.name), name).first().copied();
        let required_indexes = match resolve(&self.text) {
            Some(index) => vec![index],
            None => self.referenced_columns.iter().map(|name| resolve(name)).collect::<Option<_>>().unwrap_or_default(),
        };
        let mut names = required_indexes.into_iter().map(|index| &*table[index].name);
        let Some(missing) = names.find(|name| file_columns.clone().all(|file_column| file_column != *name)) else {
            return Ok(());
        };
        let cause = format!("there is no key column \"{}\", which other files have", format_for_message(missing));
        Err(Error::data(cause).remedy(
            match file_columns
                .clone()
                .find(|file_column| normalize_column_name(file_column) == normalize_column_name(missing))
            {
                Some(file_column) => {
                    format!(
                        "this file names it \"{}\": rename it, or join these files separately",
                        format_for_message(file_column)
                    )
                }
                None => "check that the file belongs to this table".into(),
            },
        ))
    }
}

/// A table that is not stored in files.
pub trait TableSource: Debug + Send + Sync {
    /// Opens the table for one job.
    fn open_table(&self, options: &ReadOptions, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>>;
}

/// A table to read. Options that are not set are detected from the file.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// A file, a FIFO, a glob, a directory, or `-` for standard input. With a [`Self::source`], only a name.
    pub path: PathBuf,
    /// Further files, globs or directories of the same table, whose rows follow those of [`Self::path`].
    pub additional_paths: Vec<PathBuf>,
    /// The source of the rows, if they are not in files.
    pub source: Option<Arc<dyn TableSource>>,
    /// The format.
    pub format: Option<Format>,
    /// The separator of delimited text.
    pub delimiter: Option<u8>,
    /// The quote character, or `Some(None)` for no quoting.
    pub quote: Option<Option<u8>>,
    /// The first row is data, and columns are named by number.
    pub no_header: bool,
    /// The first row is a header, even where it could be data. [`Self::columns`] replaces its names.
    pub header: bool,
    /// Names for the columns.
    pub columns: Option<Vec<String>>,
    /// The number of lines above the header.
    pub skip: Option<usize>,
    /// Fields that mean null, besides the empty one.
    pub null: Vec<String>,
    /// An unquoted `\N` in delimited text is text and not null.
    pub no_backslash_null: bool,
    /// Directory names such as `day=01` do not become columns.
    pub no_hive_partitions: bool,
    /// A label such as `windows-1252`.
    pub encoding: Option<String>,
    /// What to do with rows that cannot be read.
    pub bad_rows: BadRows,
    /// The version of a Delta table. The default is its latest.
    pub table_version: Option<u64>,
    /// Whether [`Self::table_version`] was given for all inputs, so that one that is not a Delta table ignores it.
    pub is_table_version_shared: bool,
    /// The name of an added column that has each row's file.
    pub filename_column: Option<String>,
    /// Settings of the object store, which override those of the job.
    pub storage_options: Vec<StorageOption>,
    /// The source of the object store's credentials, which overrides that of the job.
    pub credentials: Option<Credentials>,
}

impl<P: Into<PathBuf>> From<P> for Input {
    fn from(path: P) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}

/// An [`Input`], with the job's parameters for its reader.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// The location and the options that the user gave.
    pub input: Input,
    /// The handler for skipped rows.
    pub rejected_row_handler: Option<RejectedRowHandler>,
    /// The key columns. Layout detection uses them, and every file must have them.
    pub keys: Vec<KeyName>,
    /// For a table without keys, the names that predicates refer to. Layout detection looks for any one of them.
    pub predicate_columns: Vec<String>,
    /// The prefix of this input's flags in messages: `left-`, `right-` or empty.
    pub flag_prefix: &'static str,
    /// The names of the Hive partition columns, whose values directories supply for a file that lacks the column.
    pub partition_columns: Vec<String>,
}

impl ReadOptions {
    /// Returns every name that the keys may refer to.
    pub fn list_key_names(&self) -> impl Iterator<Item = &String> {
        self.keys.iter().flat_map(|key| key.referenced_columns.iter().chain([&key.text]))
    }
}
