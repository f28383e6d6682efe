//! Opens an input as a table in two steps: its files are listed, and then some or all of them are opened.

use std::sync::Arc;

use spilljoin_common::Result;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, ReadOptions, TableProvider, TableSource};

#[cfg(feature = "delta")]
use crate::delta::DeltaTable;
use crate::file_selection::FileSelection;
use crate::filename_column::{add_filename_column, remove_filename_key};
use crate::hive_table::HiveListing;

/// Opens all files, FIFOs, globs and directories of an input, or its source, as one table. Unless `options` sets a
/// format, it is detected.
pub fn open_table(options: &ReadOptions, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
    Ok(TableListing::new(options, env)?.open(FileSelection::ALL)?.0)
}

/// An input whose data files are known, and not yet open.
pub struct TableListing {
    files: ListedInput,
    options: ReadOptions,
    env: RuntimeEnv,
}

enum ListedInput {
    Source(Arc<dyn TableSource>),
    Hive(HiveListing),
    #[cfg(feature = "delta")]
    Delta(Box<DeltaTable>),
}

impl TableListing {
    /// Lists the input of `options`.
    pub fn new(options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        let options = &remove_filename_key(options);
        #[cfg(feature = "delta")]
        if let Some(table) = DeltaTable::open_input(options, env)? {
            return Ok(Self { files: ListedInput::Delta(table.into()), options: options.clone(), env: env.clone() });
        }
        let files = match &options.input.source {
            Some(source) => ListedInput::Source(source.clone()),
            None => ListedInput::Hive(HiveListing::new(options, env)?),
        };
        Ok(Self { files, options: options.clone(), env: env.clone() })
    }

    /// Returns whether the files are those of a Delta table.
    pub fn is_delta_table(&self) -> bool {
        !matches!(self.files, ListedInput::Source(_) | ListedInput::Hive(_))
    }

    /// Returns whether a [`FileSelection`] can leave out files. If so, the table can be opened more than once.
    pub fn can_prune(&self) -> bool {
        match &self.files {
            ListedInput::Source(_) => false,
            ListedInput::Hive(listing) => listing.can_prune(),
            #[cfg(feature = "delta")]
            ListedInput::Delta(_) => true,
        }
    }

    /// Returns the columns whose value in each file is known without opening it.
    pub fn partition_columns(&self) -> &[Column] {
        match &self.files {
            ListedInput::Source(_) => &[],
            ListedInput::Hive(listing) => listing.partition_columns(),
            #[cfg(feature = "delta")]
            ListedInput::Delta(table) => table.partition_columns(),
        }
    }

    /// Opens the table with the files of `selection`, and returns it with the number of files that it left out.
    pub fn open(&self, selection: FileSelection<'_>) -> Result<(Box<dyn TableProvider>, usize)> {
        let Self { files, options, env } = self;
        let (table, pruned_count) = match files {
            ListedInput::Source(source) => (source.open_table(options, env)?, 0),
            ListedInput::Hive(listing) => listing.open(selection, options, env)?,
            #[cfg(feature = "delta")]
            ListedInput::Delta(table) => table.open_selection(selection)?,
        };
        Ok((add_filename_column(table, options, env)?, pruned_count))
    }
}
