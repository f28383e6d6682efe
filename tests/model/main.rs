//! Compares seeded random joins with a reference model. `SPILLJOIN_ROUNDS=100` multiplies the seed count by 100.
#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod case;
mod columnar;
mod damaged_indexes;
mod directory_outputs;
mod file_pruning;
mod pruning;
mod ranges;
mod reference;
mod runner;
mod typed_keys;
mod typed_table;

use std::collections::BTreeSet;

use case::{Case, JOIN_TYPES, Random, STRATEGIES};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use reference::{NOTE, Predicate, StepSpec};
use spilljoin::{How, Keyed, Output, Strategy};

/// Calls `check` with a random source for each of `count` seeds.
fn for_each_seed(count: u64, mut check: impl FnMut(&mut Random<'_>)) {
    let rounds = std::env::var("SPILLJOIN_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for seed in 0..count * rounds {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        check(&mut Random(&mut |limit| random.next_u32() as usize % limit));
    }
}

/// Checks every join type under every strategy, and that each strategy really ran.
fn check_all_strategies(seeds: u64, steps: usize, has_flags: bool) {
    let mut used = BTreeSet::new();
    for_each_seed(seeds, |rng| {
        for (how, strategy) in JOIN_TYPES.into_iter().flat_map(|how| STRATEGIES.map(|strategy| (how, strategy))) {
            let case = Case::new(rng, how, strategy, steps, has_flags);
            let stats = case.check().unwrap_or_else(|error| panic!("{error} in {case:?}"));
            used.extend(stats.into_iter().flat_map(|stats| stats.steps).map(|step| step.strategy));
        }
    });
    assert_eq!(Vec::from_iter(used), ["bloom", "key-set", "merge", "reduce-side", "replicated"]);
}

#[test]
fn every_join_type_gives_the_same_rows_under_every_strategy() {
    check_all_strategies(12, 1, false);
}

#[test]
fn join_option_combinations_match_reference_model() {
    check_all_strategies(30, 1, true);
}

#[test]
fn chained_joins_match_reference_model() {
    check_all_strategies(10, 2, true);
    check_all_strategies(5, 3, true);
    check_all_strategies(5, 3, false);
}

#[test]
fn auto_merges_sorted_tables_and_handles_unsorted_row() {
    let mut observed = BTreeSet::new();
    for_each_seed(300, |rng| {
        let how = rng.choose(&JOIN_TYPES[..6]);
        let mut case = Case::new(rng, how, Strategy::Auto, 1, false);
        case.tuning.max_table_bytes = Some(64);
        if case.is_sorted {
            let stats = case.check().unwrap().unwrap();
            let was_verified = stats.stages.iter().any(|stage| stage.name.starts_with("verify"));
            observed.insert((case.has_unsorted_row, was_verified, stats.strategy == "merge"));
        }
    });
    assert!(observed.contains(&(false, true, true)) && observed.contains(&(true, false, false)), "{observed:?}");
}

#[test]
fn sort_is_stable_and_puts_null_keys_last() {
    for_each_seed(150, |rng| {
        let case = Case::new(rng, How::Inner, Strategy::ReduceSide, 1, false);
        let (directory, spec): (_, &StepSpec) = (tempfile::tempdir().unwrap(), &case.specs[0]);
        let (table, out) =
            (runner::write_table(directory.path(), 0, &case.tables[0]), directory.path().join("out.csv"));
        Keyed::new(table, ["k0", "k0,j0"][spec.key_parts - 1])
            .sort(&Output::file(&out), &case.build_settings())
            .unwrap();
        let mut rows = case.tables[0].concat();
        rows.sort_by_key(|row| {
            let key = spec.get_key(&vec![Some((0, row.clone()))], 0);
            (key.is_none(), key)
        });
        assert_eq!(runner::read_table(&out), rows, "{case:?}");
    });
}

#[test]
fn saved_keys_filter_as_a_semi_join_does() {
    for_each_seed(100, |rng| {
        let case = Case::new(rng, How::Semi, Strategy::ReduceSide, 1, false);
        let (directory, spec) = (tempfile::tempdir().unwrap(), &case.specs[0]);
        let (keys, out) = (directory.path().join("saved.keys"), directory.path().join("out.csv"));
        let [left, right] = [0, 1].map(|table| {
            let on = [format!("k{table}"), format!("k{table},j{table}")];
            Keyed::new(runner::write_table(directory.path(), table, &case.tables[table]), &on[spec.key_parts - 1])
        });
        right.save_keys(&keys, rng.choose(&[None, Some(1e-6)]), &case.build_settings()).unwrap();
        left.filter_by(&keys, &Output::file(&out), &case.build_settings()).unwrap();
        let tuples: Vec<_> = case.tables[0].concat().into_iter().map(|row| vec![Some((0, row))]).collect();
        let expected = spec.join(&tuples, 1, &case.tables[1].concat()).unwrap().rows;
        let notes: Vec<_> =
            expected.iter().map(|tuple| reference::get_field(tuple, 0, NOTE).map(String::from)).collect();
        assert_eq!(
            Vec::from_iter(runner::read_table(&out).into_iter().map(|row| row[NOTE].clone())),
            notes,
            "{case:?}"
        );
    });
}

#[test]
fn as_of_join_takes_the_nearest_row_that_passes_the_condition() {
    for_each_seed(400, |rng| {
        let (how, strategy) = (rng.choose(&JOIN_TYPES[..6]), rng.choose(&STRATEGIES[..5]));
        let mut case = Case::new(rng, how, strategy, 1, true);
        let asof = Some((rng.choose(&[">=", ">", "<=", "<"]), rng.choose(&[None, None, Some(3)])));
        let condition =
            rng.one_in(2).then(|| Predicate { table: rng.next_below(2), lower_bound: Some(rng.choose(&[2, 8])) });
        let (asof_nearest, numbers_differ) = (rng.one_in(2), !rng.one_in(3));
        case.specs[0] = StepSpec { asof, asof_nearest, keep: None, numbers_differ, condition, ..case.specs[0].clone() };
        case.check().unwrap_or_else(|error| panic!("{error} in {case:?}"));
    });
}
