//! The reference model: a nested-loop join over rows of strings. It shares no code with the engine.

use spilljoin::{How, Keep};

pub type Row = Vec<Option<String>>;

/// The columns of every table: two key parts, a number, and a text that is unique to the row.
pub const COLUMN_COUNT: usize = 4;
pub const KEY: usize = 0;
pub const KEY2: usize = 1;
pub const NUMBER: usize = 2;
pub const NOTE: usize = 3;

/// A predicate on the number column of `table`: `> lower_bound`, or `IS NULL` if there is no bound.
#[derive(Clone, Copy, Debug)]
pub struct Predicate {
    pub table: usize,
    pub lower_bound: Option<i64>,
}

/// One step of a chain, which joins the result of the previous steps with the next table.
#[derive(Clone, Debug, Default)]
pub struct StepSpec {
    pub how: How,
    /// The index of the earlier table whose key and number columns this step uses.
    pub left_table: usize,
    pub key_parts: usize,
    /// `--match trim,case`.
    pub normalizes_keys: bool,
    pub blanks: bool,
    pub left_where: Option<Predicate>,
    pub right_where: Option<Predicate>,
    pub filter: Vec<Predicate>,
    pub condition: Option<Predicate>,
    /// Adds to the condition that the two numbers differ.
    pub numbers_differ: bool,
    /// Adds to the condition that the left number minus the right one is between these, inclusively.
    pub band: Option<(i64, i64)>,
    pub keep: Option<Keep>,
    /// The operator and the tolerance.
    pub asof: Option<(&'static str, Option<i64>)>,
    pub asof_nearest: bool,
    /// Whether the left and the right keys must be unique.
    pub unique: [bool; 2],
}

/// One (index, row) for each joined table; `None` where an outer join had no match or a semi join dropped the columns.
pub type Tuple = Vec<Option<(usize, Row)>>;

pub struct JoinResult {
    pub rows: Vec<Tuple>,
    pub unmatched: [Vec<Tuple>; 2],
}

pub fn get_field(tuple: &Tuple, table: usize, column: usize) -> Option<&str> {
    tuple.get(table)?.as_ref()?.1[column].as_deref()
}

fn get_number(tuple: &Tuple, table: usize) -> Option<i64> {
    get_field(tuple, table, NUMBER)?.parse().ok()
}

fn evaluate_predicates<'a>(predicates: impl IntoIterator<Item = &'a Predicate>, tuple: &Tuple) -> bool {
    predicates.into_iter().all(|predicate| match (predicate.lower_bound, get_number(tuple, predicate.table)) {
        (Some(bound), number) => number.is_some_and(|number| number > bound),
        (None, number) => number.is_none(),
    })
}

impl StepSpec {
    /// Returns the key of `table` as (is null, text) parts, so that null parts sort last. `None` matches nothing.
    pub fn get_key(&self, tuple: &Tuple, table: usize) -> Option<Vec<(bool, String)>> {
        let part = |column| {
            let text = get_field(tuple, table, column)
                .map(|text| if self.normalizes_keys { text.trim().to_lowercase() } else { text.into() });
            text.map(|text| (false, text)).or(self.blanks.then_some((true, String::new())))
        };
        [KEY, KEY2][..self.key_parts].iter().copied().map(part).collect()
    }

    /// Joins `left` with `table`, whose index is `right_table`. Returns `None` if validation fails.
    pub fn join(&self, left: &[Tuple], right_table: usize, table: &[Row]) -> Option<JoinResult> {
        let left: Vec<_> = left.iter().filter(|tuple| evaluate_predicates(&self.left_where, tuple)).cloned().collect();
        let to_tuple = |row: (usize, Row)| [vec![None; right_table], vec![Some(row)]].concat();
        let right: Vec<Tuple> = table
            .iter()
            .cloned()
            .enumerate()
            .map(to_tuple)
            .filter(|tuple| evaluate_predicates(&self.right_where, tuple))
            .collect();
        let keys = [(&left, self.left_table), (&right, right_table)]
            .map(|(rows, table)| rows.iter().map(|row| self.get_key(row, table)).collect::<Vec<_>>());
        let has_duplicates =
            |keys: &[Option<_>]| (0..keys.len()).any(|row| keys[row].is_some() && keys[..row].contains(&keys[row]));
        if (0..2).any(|side| self.unique[side] && has_duplicates(&keys[side])) {
            return None;
        }
        let is_kept = |row: usize| {
            let preferred_keys = match self.keep {
                None => &[][..],
                Some(Keep::First) => &keys[1][..row],
                Some(Keep::Last) => &keys[1][row + 1..],
            };
            keys[1][row].is_none() || !preferred_keys.contains(&keys[1][row])
        };

        let (mut joined, mut is_matched) =
            (JoinResult { rows: Vec::new(), unmatched: Default::default() }, vec![false; right.len()]);
        for (tuple, key) in left.iter().zip(&keys[0]) {
            let mut matching_rows: Vec<_> =
                (0..right.len()).filter(|row| key.is_some() && *key == keys[1][*row] && is_kept(*row)).collect();
            let pair = |row: usize| [&tuple[..], &right[row][right_table..]].concat();
            matching_rows.retain(|row| self.evaluate_condition(&pair(*row), right_table));
            if self.asof.is_some() {
                let distance = |row: usize| {
                    Some((
                        self.get_asof_distance(
                            get_number(tuple, self.left_table)?,
                            get_number(&right[row], right_table)?,
                        )?,
                        !row,
                    ))
                };
                matching_rows =
                    matching_rows.into_iter().filter_map(distance).min().map(|(_, row)| !row).into_iter().collect();
            }
            matching_rows.iter().for_each(|row| is_matched[*row] = true);
            if !matches!(self.how, How::Semi | How::Anti) {
                joined.rows.extend(matching_rows.iter().map(|row| pair(*row)));
            }
            if [(How::Semi, false), (How::Anti, true), (How::Left, true), (How::Full, true)]
                .contains(&(self.how, matching_rows.is_empty()))
            {
                joined.rows.push([&tuple[..], &[None]].concat());
            }
            joined.unmatched[0].extend(matching_rows.is_empty().then(|| tuple.clone()));
        }
        for (row, tuple) in right.iter().enumerate().filter(|(row, _)| !is_matched[*row]) {
            joined.rows.extend((matches!(self.how, How::Right | How::Full) && is_kept(row)).then(|| tuple.clone()));
            joined.unmatched[1].push(tuple.clone());
        }
        joined.rows.retain(|tuple| evaluate_predicates(&self.filter, tuple));
        Some(joined)
    }

    /// Returns the distance between `left` and `right`, and whether they fail the as-of operator, if they may match.
    fn get_asof_distance(&self, left: i64, right: i64) -> Option<(i64, bool)> {
        let (operator, tolerance) = self.asof?;
        let distance = if operator.starts_with('>') { left - right } else { right - left };
        let min_distance = if operator.ends_with('=') { 0 } else { 1 };
        let is_allowed = (min_distance..=tolerance.unwrap_or(i64::MAX)).contains(&distance.abs());
        (is_allowed && (distance >= 0 || self.asof_nearest)).then_some((distance.abs(), distance < 0))
    }

    fn evaluate_condition(&self, pair: &Tuple, right_table: usize) -> bool {
        let numbers = get_number(pair, self.left_table).zip(get_number(pair, right_table));
        let difference = numbers.map(|(left, right)| left - right);
        evaluate_predicates(&self.condition, pair)
            && (!self.numbers_differ || difference.is_some_and(|difference| difference != 0))
            && self
                .band
                .is_none_or(|(low, high)| difference.is_some_and(|difference| (low..=high).contains(&difference)))
    }
}
