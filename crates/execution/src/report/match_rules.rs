//! Tests `--match` rules on sampled keys, so that a rule is suggested only if it pairs some of them.

use std::collections::{HashMap, HashSet};

use spilljoin_expr::{Key, Match};
use spilljoin_planner::JoinSide::{self, Left, Right};
use spilljoin_sort::hash_key;

/// The rule lists to try, the narrowest first. The last has every rule of the others.
const CANDIDATE_RULES: [&str; 7] =
    ["trim", "case", "unicode", "number", "trim,case", "trim,number", "trim,case,unicode,number"];
/// Pairs that must be found if no sample is complete, since then either key of a pair may have an unsampled match.
const MIN_UNPROVEN_PAIRS: usize = 2;

/// Some keys of one side of a join.
pub(super) struct KeySample<'a> {
    pub keys: &'a [Vec<u8>],
    /// Whether they are all of its keys.
    pub is_complete: bool,
}

/// Rules under which a left and a right key that matched nothing would match each other.
pub(super) struct RuleSuggestion<'a> {
    pub rules: Match,
    pub example_keys: [&'a [u8]; 2],
}

/// Returns the narrowest rules that pair keys of `samples` which the join left unmatched. If `has_matches`, a sampled
/// key is known to be unmatched only if the other sample is complete and lacks it.
pub(super) fn suggest_rules<'a>(
    key: &Key,
    samples: &[KeySample<'a>; 2],
    has_matches: bool,
) -> Option<RuleSuggestion<'a>> {
    let candidates: Vec<Match> = CANDIDATE_RULES.iter().filter_map(|list| list.parse().ok()).collect();
    let hashes = samples.each_ref().map(|sample| sample.keys.iter().map(|bytes| hash_key(bytes)).collect());
    let search = PairSearch { key, samples, hashes, has_matches };
    // What the widest rule list cannot pair, none can.
    if !key.has_text_part() || search.find_pairs(*candidates.last()?).is_empty() {
        return None;
    }
    candidates.into_iter().find_map(|rules| {
        let pairs = search.find_pairs(rules);
        let example_keys = pairs.iter().copied().find(|pair| search.is_proven(*pair));
        let is_likely = || pairs.len() >= MIN_UNPROVEN_PAIRS && !search.merges_keys_of_one_side(rules);
        let example_keys = example_keys.or_else(|| pairs.first().copied().filter(|_| is_likely()))?;
        Some(RuleSuggestion { rules: key.rules().with(rules), example_keys })
    })
}

struct PairSearch<'s, 'a> {
    key: &'s Key,
    samples: &'s [KeySample<'a>; 2],
    /// The hashes of each side's sampled keys.
    hashes: [HashSet<u64>; 2],
    has_matches: bool,
}

impl<'a> PairSearch<'_, 'a> {
    /// Returns each sampled key of `side` with the hash that it has under `rules`.
    fn normalize_keys(&self, side: JoinSide, rules: Match) -> impl Iterator<Item = (u64, &'a [u8])> {
        let mut normalized = Vec::new();
        self.samples[side].keys.iter().filter_map(move |bytes| {
            normalized.clear();
            self.key.normalize(bytes, rules, &mut normalized).then(|| (hash_key(&normalized), &bytes[..]))
        })
    }

    /// Returns the distinct pairs that match under `rules`, of which at least one key is not in the other's sample.
    fn find_pairs(&self, rules: Match) -> Vec<[&'a [u8]; 2]> {
        let mut pairs = Vec::new();
        let normalized = JoinSide::BOTH.map(|side| self.normalize_keys(side, rules).collect::<Vec<_>>());
        for side in JoinSide::BOTH {
            let mut unmatched: HashMap<_, _> =
                normalized[side].iter().copied().filter(|(_, bytes)| self.is_absent(bytes, side.opposite())).collect();
            for (normalized_hash, other) in &normalized[side.opposite()] {
                let Some(key_bytes) = unmatched.remove(normalized_hash) else { continue };
                pairs.push(if side == Left { [key_bytes, *other] } else { [*other, key_bytes] });
            }
        }
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    }

    fn is_absent(&self, key: &[u8], side: JoinSide) -> bool {
        !self.hashes[side].contains(&hash_key(key))
    }

    /// Returns whether one key of `pair` is known to have matched nothing.
    fn is_proven(&self, pair: [&[u8]; 2]) -> bool {
        let is_unmatched =
            |side: JoinSide| self.samples[side.opposite()].is_complete && self.is_absent(pair[side], side.opposite());
        !self.has_matches || is_unmatched(Left) || is_unmatched(Right)
    }

    /// Returns whether `rules` make two keys of one side equal, a sign that they differ on purpose.
    fn merges_keys_of_one_side(&self, rules: Match) -> bool {
        JoinSide::BOTH.into_iter().any(|side| {
            let mut first_keys = HashMap::new();
            self.normalize_keys(side, rules).any(|(hash, bytes)| *first_keys.entry(hash).or_insert(bytes) != bytes)
        })
    }
}
