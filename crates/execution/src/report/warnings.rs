//! Warnings about a join that succeeded, but whose result is probably not the intended one.

use std::collections::HashSet;

use spilljoin_common::format_for_message;
use spilljoin_expr::Key;
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_planner::{PhysicalJoin, format_count};

use super::match_rules::{KeySample, suggest_rules};
use crate::metrics::{JoinOutputMetrics, KeyMetrics, PlanMetrics, UnparsedKeys};

/// The start of the warning about keys that repeat on both sides.
pub(crate) const MANY_TO_MANY_WARNING: &str = "many-to-many keys multiplied the rows";
/// The number of each side's keys that a warning shows.
const EXAMPLE_KEY_COUNT: usize = 3;

/// Returns the warning for the `unparsed` keys of the table `name`, if it has any.
pub(super) fn describe_unparsed_keys(unparsed: &UnparsedKeys, name: &str) -> Option<String> {
    let (_, example) = unparsed.first.as_ref()?;
    let count = format_count(unparsed.key_count);
    let subject =
        if unparsed.key_count == 1 { "key does not parse, and matches" } else { "keys do not parse, and match" };
    Some(format!(
        "in {name}, {count} {subject} nothing; for example, {example}\n  \
         help: pass a word that stands for no value to --null, give a date's format with date(x, FORMAT), or \
         compare both keys as text with text(…)"
    ))
}

/// Returns the warnings for `join`.
pub(super) fn list_join_warnings(join: &PhysicalJoin<'_>, metrics: &PlanMetrics) -> Vec<String> {
    let join_metrics = &metrics.joins[join.logical.step_index];
    let (inputs, output) = (join_metrics.inputs.each_ref().map(|input| input.lock()), join_metrics.output.lock());
    let get_name = |side: JoinSide| {
        join.inputs[side].as_scan().map_or("the result so far".into(), |scan| format_for_message(&scan.logical.name))
    };
    let scans = &metrics.scans[..join.logical.step_index + 2];
    let report = JoinReport {
        join,
        key: &join.logical.sides[Left].key,
        names: JoinSide::BOTH.map(get_name),
        sides: inputs.each_ref().map(|input| &**input),
        output: &output,
        has_dropped_rows: scans.iter().any(|scan| scan.lock().has_dropped_rows())
            || join.inputs.iter().flat_map(|input| input.list_scans()).any(|scan| scan.logical.pruned_file_count > 0),
    };
    let unparsed = JoinSide::BOTH.map(|side| describe_unparsed_keys(&inputs[side].unparsed, &report.names[side]));
    let unmatched = if output.has_common_key { report.describe_partial_match() } else { report.describe_no_match() };
    // The advice is about `--on`, so it does not apply to a key that came from a predicate.
    let unmatched = unmatched.filter(|_| !join.logical.has_derived_key);
    let multiplied = report.describe_many_to_many().filter(|_| join.logical.can_multiply_rows());
    unparsed.into_iter().chain([unmatched, multiplied]).flatten().collect()
}

/// The plan and the metrics of a finished join.
struct JoinReport<'a> {
    join: &'a PhysicalJoin<'a>,
    key: &'a Key,
    names: [String; 2],
    sides: [&'a KeyMetrics; 2],
    output: &'a JoinOutputMetrics,
    /// Whether a pushed runtime filter or file pruning dropped rows of a table below this join.
    has_dropped_rows: bool,
}

impl JoinReport<'_> {
    fn describe_many_to_many(&self) -> Option<String> {
        let (key, row_counts) = self.output.largest_group.as_ref()?;
        let ([left, right], [left_rows, right_rows]) = (&self.names, row_counts.map(format_count));
        Some(format!(
            "{MANY_TO_MANY_WARNING}; the worst is {}, with {left_rows} rows in {left} and {right_rows} in {right}\n  \
             help: is part of the key missing? --validate m:1 makes this an error, and --keep first uses one right row",
            self.key.format_key(key),
        ))
    }

    fn describe_partial_match(&self) -> Option<String> {
        let has_unmatched = |side: JoinSide| {
            self.output.matched_counts[side] + self.sides[side].null_key_count < self.sides[side].row_count
        };
        if self.has_dropped_rows || !JoinSide::BOTH.into_iter().any(has_unmatched) {
            return None;
        }
        let suggestion = suggest_rules(self.key, &JoinSide::BOTH.map(|side| self.get_sample(side)), true)?;
        let ([left, right], [left_key, right_key]) =
            (&self.names, suggestion.example_keys.map(|key| self.key.format_key(key)));
        Some(format!(
            "some unmatched keys differ only in spelling, such as '{left_key}' in {left} and \
             '{right_key}' in {right}\n  help: if they are the same key, --match {} would pair them",
            suggestion.rules,
        ))
    }

    fn describe_no_match(&self) -> Option<String> {
        // Rows that were dropped for a later step might have matched. If none is left, the last step reports it.
        let is_last_step = self.join.parent_key.is_none();
        if self.key.parts().is_empty() || (self.has_dropped_rows && !is_last_step) {
            return None;
        }
        for (side, name) in self.sides.iter().zip(&self.names) {
            if side.row_count > 0 && side.null_key_count == side.row_count {
                let state = if side.unparsed.key_count > 0 { "null or does not parse" } else { "null" };
                return Some(format!("no key matched: every key in {name} is {state}\n  help: check the key columns"));
            }
        }
        let samples = JoinSide::BOTH.map(|side| self.get_sample(side));
        if let Some(side) = JoinSide::BOTH.into_iter().find(|side| samples[*side].keys.is_empty()) {
            return Some(self.describe_empty_side(side));
        }
        let help = match suggest_rules(self.key, &samples, false) {
            Some(suggestion) => format!("--match {} would pair them", suggestion.rules),
            None => "check the key columns; a key may be an expression such as date(x, '%m/%d/%Y')".into(),
        };
        let ([left, right], [left_keys, right_keys]) =
            (&self.names, samples.map(|sample| self.format_examples(sample.keys)));
        Some(format!(
            "no key matched: {left} has keys such as {left_keys}, and {right} has {right_keys}\n  help: {help}"
        ))
    }

    fn describe_empty_side(&self, side: JoinSide) -> String {
        let name = &self.names[side];
        match self.join.inputs[side].as_scan() {
            Some(scan) if scan.estimate.input_row_count == Some(0) => {
                format!("no key matched: {name} has no rows\n  help: check that it is the right file")
            }
            Some(scan) if scan.logical.predicate.is_some() => {
                format!(
                    "no key matched: no row of {name} with a matching key passes its filter\n  help: check the filter"
                )
            }
            _ if side == Left && self.has_dropped_rows => {
                let right = &self.names[Right];
                format!("no key matched: no row of {name} has a key of {right}\n  help: check the keys of each step")
            }
            _ => format!("no key matched: no row of {name} reached this join\n  help: check its keys and filters"),
        }
    }

    /// Returns the first keys that `side` yielded or, if statistics let its scan skip every row, the planner's sample.
    fn get_sample(&self, side: JoinSide) -> KeySample<'_> {
        let (KeyMetrics { row_count, null_key_count, samples, .. }, input) =
            (self.sides[side], &self.join.inputs[side]);
        if samples.is_empty() {
            return KeySample { keys: &input.estimate().keys, is_complete: false };
        }
        let has_statistics = input.as_scan().is_some_and(|scan| scan.logical.table.has_statistics());
        let is_unpruned = !has_statistics || input.estimate().input_row_count == Some(*row_count);
        KeySample { keys: samples, is_complete: is_unpruned && samples.len() as u64 == row_count - null_key_count }
    }

    fn format_examples(&self, keys: &[Vec<u8>]) -> String {
        let mut seen_keys = HashSet::new();
        let examples = keys.iter().filter(|key| seen_keys.insert(*key)).take(EXAMPLE_KEY_COUNT);
        examples.map(|key| format!("'{}'", self.key.format_key(key))).collect::<Vec<_>>().join(", ")
    }
}
