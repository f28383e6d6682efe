//! The options of one join in a chain.

use std::path::PathBuf;

use spilljoin_common::{Error, Result, impl_builder_methods};
use spilljoin_expr::Match;
use spilljoin_types::Input;

use super::enums::{How, Keep, Validate};

/// One join of the result so far with another table. Lists and expressions are written as on the command line.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The right table.
    pub right: Input,
    /// Keys that have the same names on both sides.
    pub on: Option<String>,
    /// The left keys, where they are named differently.
    pub left_on: Option<String>,
    /// The right keys, in the order of [`Self::left_on`].
    pub right_on: Option<String>,
    /// The type of join.
    pub how: How,
    /// Filters the left table before the join.
    pub left_where: Option<String>,
    /// Filters the right table before the join.
    pub right_where: Option<String>,
    /// Filters the result, as `--where` does.
    pub filter: Option<String>,
    /// A residual predicate that a pair must also satisfy, as in SQL's `ON`.
    pub condition: Option<String>,
    /// The columns of the result.
    pub select: Option<String>,
    /// Appended to a right column name that collides with a left one; by default `_right`.
    pub suffix: Option<String>,
    /// Normalization rules for key comparison, as `--match` gives.
    pub matching: Match,
    /// Fails the job if a key repeats on a side that must be unique.
    pub validate: Option<Validate>,
    /// Uses one right row per key.
    pub keep: Option<Keep>,
    /// Uses the nearest right row that satisfies this inequality.
    pub asof: Option<String>,
    /// Lets an as-of match be the nearest row in either direction.
    pub asof_nearest: bool,
    /// The maximum distance of an as-of match.
    pub tolerance: Option<String>,
    /// Adds a column of this name that holds `both`, `left` or `right`.
    pub indicator: Option<String>,
    /// Receives the left rows that have no match.
    pub unmatched_left: Option<PathBuf>,
    /// Receives the right rows that have no match.
    pub unmatched_right: Option<PathBuf>,
}

impl_builder_methods!(Step {
    with_how(how: How),
    with_left_on(left_on: &str => Some),
    with_right_on(right_on: &str => Some),
    with_left_where(left_where: &str => Some),
    with_right_where(right_where: &str => Some),
    with_filter(filter: &str => Some),
    with_condition(condition: &str => Some),
    with_select(select: &str => Some),
    with_suffix(suffix: &str => Some),
    with_matching(matching: Match),
    with_validate(validate: Validate => Some),
    with_keep(keep: Keep => Some),
    with_asof(asof: &str => Some),
    with_asof_nearest(asof_nearest: bool),
    with_tolerance(tolerance: &str => Some),
    with_indicator(indicator: &str => Some),
    with_unmatched_left(unmatched_left: impl Into<PathBuf> => Some),
    with_unmatched_right(unmatched_right: impl Into<PathBuf> => Some),
});

impl Step {
    /// Returns an inner join with `right` whose keys are not set yet.
    pub fn new(right: impl Into<Input>) -> Self {
        Self { right: right.into(), ..Self::default() }
    }

    /// Returns an inner join with `right` on `keys`.
    pub fn on(right: impl Into<Input>, keys: &str) -> Self {
        Self { on: Some(keys.into()), ..Self::new(right) }
    }

    /// Returns the left and the right key list.
    pub(crate) fn get_key_lists(&self) -> [Option<&str>; 2] {
        [&self.left_on, &self.right_on].map(|list| list.as_deref().or(self.on.as_deref()))
    }

    /// Returns the text of each option that holds expressions, once for each time that it is bound.
    pub(crate) fn list_expressions(&self) -> impl Iterator<Item = &str> {
        let others = [&self.left_where, &self.right_where, &self.filter, &self.condition, &self.select, &self.asof];
        self.get_key_lists().into_iter().chain(others.map(Option::as_deref)).flatten()
    }

    /// Rejects incompatible options.
    pub(crate) fn check_options(&self) -> Result<()> {
        let reject = |cause: &str, remedy: &str| Err(Error::usage(cause).remedy(remedy));
        let has_keys = self.get_key_lists() != [None; 2];
        let picks_one_row = self.asof.is_some() || self.keep.is_some();
        if self.on.is_some() && (self.left_on.is_some() || self.right_on.is_some()) {
            return reject("--on cannot go with --left-on or --right-on", "list every key in --left-on and --right-on");
        }
        if self.left_on.is_some() != self.right_on.is_some() {
            return reject("--left-on and --right-on go together", "give both, or --on for keys that are named alike");
        }
        if self.how == How::Cross && (has_keys || picks_one_row) {
            return reject("--how cross pairs all rows, so it takes no key, --keep or --asof", "use another --how");
        }
        let has_predicate = self.condition.is_some() || (self.how == How::Inner && self.filter.is_some());
        if !has_keys && self.how != How::Cross && self.asof.is_none() && (!has_predicate || self.keep.is_some()) {
            return Err(create_missing_key_error());
        }
        if !has_keys && (self.validate.is_some() || self.matching != Match::default()) {
            return reject("--validate and --match need a key", "name one with --on");
        }
        if self.asof.is_some() && self.keep.is_some() {
            return reject("--asof already picks one right row, so it cannot go with --keep", "leave out --keep");
        }
        if (self.tolerance.is_some() || self.asof_nearest) && self.asof.is_none() {
            let cause = if self.asof_nearest { "--asof-nearest needs --asof" } else { "--tolerance needs --asof" };
            return reject(cause, "add a test such as --asof 'timestamp(left.at) >= right.at'");
        }
        if self.indicator.is_some() && matches!(self.how, How::Semi | How::Anti) {
            return reject("--indicator would say the same on every row of a semi or anti join", "use --how left");
        }
        Ok(())
    }
}

pub(crate) fn create_missing_key_error() -> Error {
    Error::usage("the join has no key")
        .remedy("name one with --on, compare the two tables in --condition, or pair all rows with --how cross")
}
