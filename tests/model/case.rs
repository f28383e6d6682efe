//! Generates a random join from a stream of choices, so that either a seed or a fuzzer can drive it.

use spilljoin::{How, Keep, Order, Strategy, Tuning};

use crate::reference::{KEY, KEY2, Predicate, Row, StepSpec};

/// A source of choices. The closure returns an integer in `0..limit` for its argument `limit`.
pub struct Random<'a>(pub &'a mut dyn FnMut(usize) -> usize);

impl Random<'_> {
    pub fn next_below(&mut self, limit: usize) -> usize {
        (self.0)(limit)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.next_below(count) == count - 1
    }

    pub fn choose<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.next_below(items.len())]
    }

    pub fn choose_optional<T: Copy>(&mut self, count: usize, items: &[T]) -> Option<T> {
        self.one_in(count).then(|| self.choose(items))
    }

    fn choose_predicate(&mut self, count: usize, tables: &[usize]) -> Option<Predicate> {
        let table = self.choose_optional(count, tables)?;
        Some(Predicate { table, lower_bound: self.choose(&[Some(2), Some(8), Some(-1), None]) })
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    /// Each table's shards.
    pub tables: Vec<Vec<Vec<Row>>>,
    pub specs: Vec<StepSpec>,
    /// The projection as (table, column) pairs, or `None` for all columns.
    pub select: Option<Vec<(usize, usize)>>,
    pub has_indicator: bool,
    /// Whether the last step reports unmatched left and right rows.
    pub reports_unmatched: [bool; 2],
    /// Whether the first two tables are sorted, apart from one swapped pair of rows if `has_unsorted_row`.
    pub is_sorted: bool,
    pub has_unsorted_row: bool,
    pub strategy: Strategy,
    pub order: Option<Order>,
    pub threads: usize,
    pub compresses: bool,
    pub tuning: Tuning,
}

pub const JOIN_TYPES: [How; 7] = [How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti, How::Cross];
pub const STRATEGIES: [Strategy; 6] =
    [Strategy::Auto, Strategy::Replicated, Strategy::KeySet, Strategy::Bloom, Strategy::ReduceSide, Strategy::Merge];

impl Case {
    /// Generates a case whose last step has join type `how`. It uses options other than keys only if `has_flags`.
    pub fn new(rng: &mut Random<'_>, how: How, strategy: Strategy, steps: usize, has_flags: bool) -> Self {
        let is_merged = strategy == Strategy::Merge;
        let steps = if is_merged { 1 } else { steps };
        let (mut specs, mut visible) = (Vec::new(), vec![0]);
        for right_table in 1..=steps {
            let how = if right_table == steps { how } else { rng.choose(&JOIN_TYPES[..6]) };
            specs.push(generate_step(rng, how, right_table, &mut visible, has_flags, is_merged));
        }
        let is_sorted = is_merged || rng.one_in(3);
        let has_unsorted_row = is_sorted && !is_merged && rng.one_in(2);
        let (keys, is_numeric) = (rng.choose(&[2, 6, 40]), rng.one_in(2));
        let mut tables: Vec<_> = (0..=steps)
            .map(|table| generate_shards(rng, table, keys, is_numeric, steps > 1 || how == How::Cross))
            .collect();
        for shard in tables[..2].iter_mut().flatten().filter(|_| is_sorted) {
            sort_shard(shard, &specs[0], is_numeric);
            if has_unsorted_row && !shard.is_empty() {
                let (from, to) = (rng.next_below(shard.len()), rng.next_below(shard.len()));
                shard.swap(from, to);
            }
        }
        let select = (has_flags && rng.one_in(3))
            .then(|| (0..=rng.next_below(5)).map(|_| (rng.choose(&visible), rng.next_below(4))).collect());
        let may_spill = strategy != Strategy::Replicated && strategy != Strategy::KeySet;
        Self {
            tables,
            specs,
            select,
            has_indicator: has_flags && !matches!(how, How::Semi | How::Anti) && rng.one_in(4),
            reports_unmatched: [(); 2].map(|()| has_flags && rng.one_in(5)),
            is_sorted,
            has_unsorted_row,
            strategy,
            order: rng.choose_optional(2, &[Order::Left, Order::Key]),
            threads: rng.choose(&[1, 2, 3]),
            compresses: rng.one_in(4),
            tuning: Tuning {
                batch_bytes: rng.choose(&[None, Some(1), Some(24), Some(90), Some(400)]),
                block_bytes: rng.choose(&[None, Some(16), Some(200)]),
                max_table_bytes: rng.choose(&[None, Some(64), Some(700), Some(3000)]).filter(|_| may_spill),
                max_group_bytes: rng.choose(&[None, Some(1), Some(150)]),
                fan_in: rng.choose_optional(2, &[2, 3]),
                constant_hash: rng.one_in(4),
                no_integer_tables: rng.one_in(3),
                no_pushdown: rng.one_in(3),
                ..Tuning::default()
            },
        }
    }
}

fn generate_step(
    rng: &mut Random<'_>,
    how: How,
    right_table: usize,
    visible: &mut Vec<usize>,
    has_flags: bool,
    is_merged: bool,
) -> StepSpec {
    let key_parts = if how == How::Cross { 0 } else { rng.choose(&[1, 1, 2]) };
    let (before, mut spec) =
        (visible.clone(), StepSpec { how, left_table: rng.choose(visible), key_parts, ..StepSpec::default() });
    visible.extend((!matches!(how, How::Semi | How::Anti)).then_some(right_table));
    if !has_flags {
        return spec;
    }
    spec.left_where = rng.choose_predicate(5, &before);
    spec.right_where = rng.choose_predicate(4, &[right_table]);
    spec.filter = (0..2).filter_map(|_| rng.choose_predicate(5, visible)).collect();
    spec.condition = rng.choose_predicate(5, &[spec.left_table, right_table]);
    spec.numbers_differ = rng.one_in(5);
    spec.band = rng.choose_optional(4, &[(-2, 2), (1, 6), (3, 1), (0, 0)]);
    if how != How::Cross {
        (spec.normalizes_keys, spec.blanks) = (rng.one_in(4), rng.one_in(5));
        spec.unique = rng.choose_optional(10, &[[true, false], [false, true], [true, true]]).unwrap_or_default();
        spec.keep = rng.choose_optional(4, &[Keep::First, Keep::Last]);
        if spec.keep.is_none() && !is_merged {
            spec.asof = rng
                .choose_optional(4, &[">=", ">", "<=", "<"])
                .map(|operator| (operator, rng.choose_optional(2, &[0, 3])));
            spec.asof_nearest = spec.asof.is_some() && rng.one_in(2);
        }
    }
    spec
}

fn generate_shards(rng: &mut Random<'_>, table: usize, keys: usize, is_numeric: bool, is_short: bool) -> Vec<Vec<Row>> {
    let mut serial = 0;
    let mut row = |rng: &mut Random<'_>| {
        let key = if rng.one_in(4) { 1 } else { rng.next_below(keys) };
        let key = match is_numeric {
            true => (key * 7).to_string(),
            false => format!(
                "{}{key}{}",
                rng.choose(&["k", "k", "K", " k", "a long key, \"quoted\" "]),
                rng.choose(&["", "", "", " "])
            ),
        };
        serial += 1;
        let note = format!("t{table}r{serial}{}", rng.choose(&["", "", ", and", "\n\"x\"", "é"]))
            + &"-".repeat(if rng.one_in(30) { 300 } else { 0 });
        let mut unless_null = |text: String| (!rng.one_in(9)).then_some(text);
        let (key, second, number) = (unless_null(key), unless_null(String::new()), unless_null(String::new()));
        vec![
            key,
            second.map(|_| rng.choose(&["1", "2"]).into()),
            number.map(|_| rng.next_below(13).to_string()),
            Some(note),
        ]
    };
    let rows = rng.choose(&[1, 4, 12, if is_short { 8 } else { 50 }]);
    (0..rng.choose(&[1, 1, 3])).map(|_| (0..rng.next_below(rows + 1)).map(|_| row(rng)).collect()).collect()
}

/// Sorts the rows that have a non-null key. The other rows keep their indexes.
fn sort_shard(shard: &mut [Row], spec: &StepSpec, is_numeric: bool) {
    let key = |row: &Row| spec.get_key(&vec![Some((0, row.clone()))], 0);
    let row_indexes: Vec<_> = (0..shard.len()).filter(|index| key(&shard[*index]).is_some()).collect();
    let mut rows: Vec<_> = row_indexes.iter().map(|index| shard[*index].clone()).collect();
    rows.sort_by_key(|row| {
        let value = |column: usize| row[column].as_ref().and_then(|text| text.parse::<u64>().ok()).unwrap_or(u64::MAX);
        (is_numeric.then(|| [KEY, KEY2][..spec.key_parts].iter().copied().map(value).collect::<Vec<_>>()), key(row))
    });
    row_indexes.into_iter().zip(rows).for_each(|(index, row)| shard[index] = row);
}
