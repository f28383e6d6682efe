//! The state machine that defines delimited text. The SIMD index accepts a subset of its language.

use std::ops::Range;

use spilljoin_types::Dialect;

use crate::RowState;

/// Splits the rows of one file into fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tokenizer {
    pub dialect: Dialect,
    /// Whether a space after the delimiter is part of it.
    pub is_spaced: bool,
    /// Fields after this many are never quoted, so a row with too many fields ends at its next line ending. That bounds
    /// how often a line is rescanned when malformed rows are skipped line by line.
    pub quoted_field_limit: usize,
}

/// The values of [`RowState::syntax_state`].
mod state {
    pub const FIELD_START: u8 = 0;
    pub const AFTER_DELIMITER: u8 = 1;
    pub const UNQUOTED: u8 = 2;
    pub const QUOTED: u8 = 3;
    pub const AFTER_QUOTE: u8 = 4;
}

/// The use of quotes in a field. That of a row is the maximum over its fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Quoting {
    #[default]
    None,
    Proper,
    /// A quote occurs inside an unquoted field, as a literal character.
    Stray,
    /// Text follows a closing quote.
    Broken,
}

/// Summary of one complete row.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowSummary {
    /// Offset after its line ending.
    pub end: usize,
    pub field_count: usize,
    pub quoting: Quoting,
}

impl Tokenizer {
    /// Calls `visit` with each field of the row at `start`. Returns `None` if `text` ends before the row does.
    #[inline]
    pub fn split_row(self, text: &[u8], start: usize, visit: impl FnMut(Range<usize>, Quoting)) -> Option<RowSummary> {
        self.resume_row(text, start, &mut RowState::default(), visit)
    }

    /// [`Self::split_row`] from `row_state`, which holds the state at the end of `text` if the row is incomplete.
    #[inline]
    pub fn resume_row(
        self,
        text: &[u8],
        mut position: usize,
        row_state: &mut RowState,
        mut visit: impl FnMut(Range<usize>, Quoting),
    ) -> Option<RowSummary> {
        let Dialect { delimiter, quote } = self.dialect;
        let ends_field = |byte: u8| byte == delimiter || is_line_break(byte);
        let RowState { syntax_state: state, field_count } = row_state;
        let (mut field_start, mut quoting, mut row_quoting) = (position, Quoting::None, Quoting::None);
        loop {
            let byte = *text.get(position)?;
            match *state {
                state::AFTER_DELIMITER => {
                    position += usize::from(byte == b' ');
                    (field_start, *state) = (position, state::FIELD_START);
                }
                state::FIELD_START | state::AFTER_QUOTE
                    if Some(byte) == quote && *field_count < self.quoted_field_limit =>
                {
                    (position, quoting, *state) = (position + 1, Quoting::Proper, state::QUOTED);
                }
                state::AFTER_QUOTE if !ends_field(byte) => (quoting, *state) = (Quoting::Broken, state::UNQUOTED),
                state::QUOTED => {
                    position += memchr::memchr(quote?, &text[position..])? + 1;
                    *state = state::AFTER_QUOTE;
                }
                _ => {
                    *state = state::UNQUOTED;
                    position += text[position..].iter().position(|byte| ends_field(*byte) || Some(*byte) == quote)?;
                    if !ends_field(text[position]) {
                        (position, quoting) = (position + 1, quoting.max(Quoting::Stray));
                        continue;
                    }
                    visit(field_start..position, quoting);
                    (*field_count, row_quoting) = (*field_count + 1, row_quoting.max(quoting));
                    if text[position] != delimiter {
                        return Some(RowSummary {
                            end: skip_line_ending(text, position),
                            field_count: *field_count,
                            quoting: row_quoting,
                        });
                    }
                    position += 1;
                    (field_start, quoting) = (position, Quoting::None);
                    *state = if self.is_spaced { state::AFTER_DELIMITER } else { state::FIELD_START };
                }
            }
        }
    }

    /// Returns the end of the row at `start`, if it contains only spaces, tabs and delimiters.
    #[inline]
    pub fn find_empty_row_end(self, text: &[u8], start: usize) -> Option<usize> {
        let is_blank = |byte: u8| byte == self.dialect.delimiter || byte == b' ' || byte == b'\t';
        let position = start + text[start..].iter().position(|byte| !is_blank(*byte))?;
        is_line_break(text[position]).then(|| skip_line_ending(text, position))
    }

    /// Returns the field count of each non-empty line of `text` when quotes are ordinary characters.
    pub fn count_unquoted_fields(self, text: &[u8]) -> impl Iterator<Item = usize> {
        let lines = text.split(|byte| is_line_break(*byte)).filter(|line| !line.is_empty());
        lines.map(move |line| 1 + memchr::memchr_iter(self.dialect.delimiter, line).count())
    }

    /// Returns the line start, among the first in `text`, that best parses as rows of `field_count` fields.
    pub fn guess_row_start(self, text: &[u8], field_count: usize) -> Option<usize> {
        const MAX_CANDIDATES: usize = 64;
        const TRIAL_ROW_COUNT: usize = 2;
        if self.dialect.quote.is_none() {
            return find_line_starts(text).next();
        }
        let mut best = None;
        for start in find_line_starts(text).take(MAX_CANDIDATES) {
            // A start inside a quoted field yields a wrong field count, or makes the closing quote a stray one.
            let (mut position, mut row_count, mut worst_quoting) = (start, 0, Quoting::None);
            while let Some(row) = self.split_row(text, position, |_, _| {}) {
                worst_quoting =
                    if row.field_count == field_count { worst_quoting.max(row.quoting) } else { Quoting::Broken };
                (position, row_count) = (row.end, row_count + 1);
                if row_count == TRIAL_ROW_COUNT || worst_quoting == Quoting::Broken {
                    break;
                }
            }
            let worst_quoting = if row_count == 0 { Quoting::Broken } else { worst_quoting };
            if worst_quoting <= Quoting::Proper {
                return Some(start);
            }
            best = Some(best.unwrap_or((worst_quoting, start)).min((worst_quoting, start)));
        }
        best.map(|(_, start)| start)
    }
}

/// Whether a row in `row_state` is inside a quoted field.
pub(crate) fn is_in_quotes(row_state: RowState) -> bool {
    row_state.syntax_state == state::QUOTED
}

#[inline(always)]
pub(crate) fn is_line_break(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// Returns the offset after the LF, CRLF or CR at `position`.
#[inline(always)]
pub(crate) fn skip_line_ending(text: &[u8], position: usize) -> usize {
    position + 1 + usize::from(text[position] == b'\r' && text.get(position + 1) == Some(&b'\n'))
}

/// Returns `row_text` without its line ending.
pub(crate) fn trim_line_ending(row_text: &[u8]) -> &[u8] {
    &row_text[..row_text.iter().rposition(|byte| !is_line_break(*byte)).map_or(0, |last| last + 1)]
}

/// Returns the offset after each line ending in `text`.
pub(crate) fn find_line_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr2_iter(b'\n', b'\r', text)
        .filter(|position| skip_line_ending(text, *position) == position + 1)
        .map(|end| end + 1)
}
