//! The as-of match: a scan from a left row's position among the right rows of its key, for the nearest one that satisfies
//! the residual predicate.

use std::ops::Range;

use spilljoin_common::Result;
use spilljoin_expr::push_sortable;
use spilljoin_planner::BATCH_ROWS;
use spilljoin_planner::JoinSide::Left;
use spilljoin_sort::IntervalTable;

use crate::join::output::JoinOutputBuilder;
use crate::join::projection::RowPair;
use crate::record::RowRef;

/// The side of a left row's position on which right rows are searched. The rows before it satisfy the inequality.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Backward,
    Forward,
}

/// The result of searching one table.
#[derive(Clone, Copy)]
pub(super) struct SearchResult {
    pub row: Option<usize>,
    /// Whether the next table in the direction of the search can have a better row.
    pub is_incomplete: bool,
}

impl SearchResult {
    const IMPOSSIBLE: Self = Self { row: None, is_incomplete: false };
}

/// The search for the match of one left row.
#[derive(Clone, Copy)]
pub(super) struct AsOfSearch<'a> {
    pub table: &'a IntervalTable,
    pub left: RowRef<'a>,
}

impl AsOfSearch<'_> {
    /// Searches `rows` from the last to the first. They lie in `direction`.
    #[inline(always)]
    pub fn scan_backward(
        self,
        rows: Range<usize>,
        direction: Direction,
        output: &JoinOutputBuilder<'_>,
    ) -> Result<SearchResult> {
        let expressions = output.expressions;
        if !output.evaluate_predicate(expressions.left_condition.as_ref(), RowPair::new(Left, self.left, None))? {
            return Ok(SearchResult::IMPOSSIBLE);
        }
        let tolerance = expressions.as_of_tolerances.as_ref().map(|tolerances| &tolerances[direction as usize]);
        for row in rows.rev() {
            let pair = RowPair::new(Left, self.left, Some(self.table.get_record(row)));
            if self.table.get_start(row).is_null() || !output.evaluate_predicate(tolerance, pair)? {
                return Ok(SearchResult::IMPOSSIBLE);
            }
            if output.evaluate_predicate(expressions.condition.as_ref(), pair)? {
                return Ok(SearchResult { row: Some(row), is_incomplete: false });
            }
            if row % BATCH_ROWS == 0 {
                output.context.env.cancellation.check()?;
            }
        }
        Ok(SearchResult { row: None, is_incomplete: true })
    }

    /// Searches `rows` from the first value to the last, or only the first value if `has_candidate`. As in the other
    /// direction, the last row of a value is preferred.
    pub fn scan_forward(
        self,
        mut rows: Range<usize>,
        has_candidate: bool,
        output: &JoinOutputBuilder<'_>,
    ) -> Result<SearchResult> {
        while !rows.is_empty() {
            let value_end = self.table.skip_equal_starts(rows.clone());
            let result = self.scan_backward(rows.start..value_end, Direction::Forward, output)?;
            if result.row.is_some() || has_candidate {
                return Ok(SearchResult { is_incomplete: value_end == rows.end, ..result });
            }
            if !result.is_incomplete {
                return Ok(result);
            }
            rows.start = value_end;
        }
        Ok(SearchResult { row: None, is_incomplete: true })
    }

    /// Makes `row`, which is in `block` and lies in `direction`, the `candidate` unless that is nearer.
    pub fn offer_candidate(
        self,
        (block, row): (usize, usize),
        direction: Direction,
        candidate: &mut Candidate,
        output: &JoinOutputBuilder<'_>,
    ) -> Result<()> {
        let Some(distances) = &output.expressions.as_of_distances else { return Ok(()) };
        let (pair, old_len) = (RowPair::new(Left, self.left, Some(self.table.get_record(row))), candidate.0.len());
        let distance =
            distances[direction as usize].evaluate(&pair).map_err(|error| output.add_error_location(error, pair))?;
        candidate.0.extend([block, row].map(|index| (index as u32).to_le_bytes()).as_flattened());
        push_sortable(&distance, &mut candidate.0)?;
        let (old, new) = candidate.0.split_at(old_len);
        if old.is_empty() || new[LOCATION_BYTES..] <= old[LOCATION_BYTES..] {
            candidate.0.drain(..old_len);
        } else {
            candidate.0.truncate(old_len);
        }
        Ok(())
    }
}

const LOCATION_BYTES: usize = 2 * size_of::<u32>();

/// The nearest right row so far: its block and its row, and then its encoded distance. It is empty if there is none.
#[derive(Default)]
pub(super) struct Candidate(pub Vec<u8>);

impl Candidate {
    /// Returns the block and the row.
    pub fn get_location(&self) -> Option<[usize; 2]> {
        Some(self.0.as_chunks().0.first_chunk()?.map(|index| u32::from_le_bytes(index) as usize))
    }
}
