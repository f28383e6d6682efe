//! The requests on one table: sort, save keys, and filter by saved keys.

use std::path::Path;

use spilljoin_common::{Error, Result, impl_builder_methods};
use spilljoin_execution::{Query, Settings, Stats};
use spilljoin_expr::Match;
use spilljoin_planner::{KeyedTable, Output, Strategy, WriteTarget};
use spilljoin_types::Input;

/// A table with a key and an optional filter.
#[derive(Clone, Debug, Default)]
pub struct Keyed {
    /// The table.
    pub input: Input,
    /// Its key, as a list of columns or expressions.
    pub on: String,
    /// Keeps the rows that satisfy this predicate, as `--where` does.
    pub filter: Option<String>,
    /// The normalization rules for key comparison.
    pub matching: Match,
}

impl_builder_methods!(Keyed {
    with_filter(filter: &str => Some),
    with_matching(matching: Match),
});

impl Keyed {
    /// Returns all the rows of `input`, with the key `on`.
    pub fn new(input: impl Into<Input>, on: &str) -> Self {
        Self { input: input.into(), on: on.into(), ..Self::default() }
    }

    /// Writes the rows in key order: typed keys by value, text by bytes or under [`Match::number`] by value, and null
    /// keys last. The sort is stable.
    ///
    /// ```no_run
    /// # use spilljoin::{Keyed, Output, Settings};
    /// Keyed::new("orders.csv", "customer").sort(&Output::file("sorted.csv"), &Settings::default())?;
    /// # Ok::<(), spilljoin::Error>(())
    /// ```
    pub fn sort(&self, output: &Output, settings: &Settings) -> Result<Stats> {
        Query::prepare(settings.clone(), Strategy::Auto, |binder| binder.bind_sort(self.as_table()))?
            .run(WriteTarget::Table(output))
    }

    /// Saves the distinct keys in a key file: exactly, or as a Bloom filter with a false-positive `rate`.
    ///
    /// ```no_run
    /// # use spilljoin::{Keyed, Settings};
    /// Keyed::new("customers.csv", "customer").save_keys("customers.keys", Some(0.01), &Settings::default())?;
    /// # Ok::<(), spilljoin::Error>(())
    /// ```
    pub fn save_keys(&self, path: impl AsRef<Path>, rate: Option<f64>, settings: &Settings) -> Result<Stats> {
        if rate.is_some_and(|rate| !(1e-6..1.0).contains(&rate)) {
            let error = Error::usage("--bloom needs a rate from 0.000001 to below 1");
            return Err(error.remedy("0.01 lets 1% of other keys pass"));
        }
        let query =
            Query::prepare(settings.clone(), Strategy::Auto, |binder| binder.bind_distinct_keys(self.as_table()))?;
        query.run(WriteTarget::KeyFile { path: path.as_ref().into(), false_positive_rate: rate })
    }

    /// Writes, in their order, the rows whose key is in a key file or, if that is a Bloom filter, may be.
    /// Keys compare as in a join of the two tables, under the rules that the file was saved with.
    ///
    /// ```no_run
    /// # use spilljoin::{Keyed, Output, Settings};
    /// Keyed::new("orders.csv", "customer").filter_by("customers.keys", &Output::file("few.csv"), &Settings::default())?;
    /// # Ok::<(), spilljoin::Error>(())
    /// ```
    pub fn filter_by(&self, keys: impl AsRef<Path>, output: &Output, settings: &Settings) -> Result<Stats> {
        let query = Query::prepare(settings.clone(), Strategy::Auto, |binder| {
            binder.bind_key_file_filter(self.as_table(), keys.as_ref())
        })?;
        query.run(WriteTarget::Table(output))
    }

    fn as_table(&self) -> KeyedTable<'_> {
        KeyedTable { input: &self.input, keys: &self.on, predicate: self.filter.as_deref(), rules: self.matching }
    }
}
