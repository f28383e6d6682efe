//! The two byte encodings of a sequence of fields: delimited text and binary cells.

use spilljoin_common::{append_slices, has_matching_byte};
use wide::u8x16;

use crate::{Value, binary_row, push_cell};

/// The unquoted field that MySQL, PostgreSQL and Hive write for null. Text with these bytes is written in quotes.
pub const NULL_MARKER: &[u8] = br"\N";

/// The separator and quote of delimited text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    /// The field separator.
    pub delimiter: u8,
    /// The character that encloses a field and is doubled inside it. Output dialects always have one.
    pub quote: Option<u8>,
}

impl Dialect {
    /// Commas and double quotes.
    pub const CSV: Self = Self { delimiter: b',', quote: Some(b'"') };

    /// Appends `text` as one field, quoted only if necessary.
    #[inline]
    pub fn push_field(self, text: &[u8], out: &mut Vec<u8>) {
        if self.contains_special_byte(text) || text == NULL_MARKER {
            self.push_quoted(text, out)
        } else {
            append_slices(out, [text])
        }
    }

    /// Appends `text` as one field, quoted if the dialect has a quote character.
    pub fn push_quoted(self, text: &[u8], out: &mut Vec<u8>) {
        let Some(quote) = self.quote else { return out.extend_from_slice(text) };
        out.push(quote);
        let mut copied = 0;
        for offset in memchr::memchr_iter(quote, text) {
            out.extend_from_slice(&text[copied..=offset]);
            copied = offset;
        }
        out.extend_from_slice(&text[copied..]);
        out.push(quote);
    }

    /// Converts `cells` to delimited fields with one copy, in which each tag but the first is overwritten with a
    /// delimiter. `tag_offsets` are the offsets of those tags. Returns false and appends nothing unless every cell is
    /// plain text that needs no quotes.
    #[inline(always)]
    pub(crate) fn push_cells(self, cells: &[u8], tag_offsets: impl Iterator<Item = usize>, out: &mut Vec<u8>) -> bool {
        let Some((_, text)) = cells.split_first().filter(|(tag, _)| binary_row::is_plain_text_tag(**tag)) else {
            return false;
        };
        let Some(mut special_count) = self.count_special_bytes(text) else { return false };
        let (start, mut is_all_plain_text) = (out.len(), true);
        append_slices(out, [text]);
        let copy = &mut out[start..];
        for offset in tag_offsets {
            let tag = text[offset - 1];
            is_all_plain_text &= binary_row::is_plain_text_tag(tag);
            special_count -= u8::from(self.is_special(tag) | (tag == NULL_MARKER[0]));
            copy[offset - 1] = self.delimiter;
        }
        let is_valid = is_all_plain_text && special_count == 0;
        out.truncate(if is_valid { usize::MAX } else { start });
        is_valid
    }

    #[inline]
    fn contains_special_byte(self, text: &[u8]) -> bool {
        has_matching_byte(text, |byte| self.is_special(byte))
    }

    #[inline(always)]
    fn is_special(self, byte: u8) -> bool {
        self.list_special_bytes().into_iter().fold(false, |any, special| any | (byte == special))
    }

    /// Counts special bytes, and backslashes since one may start the [`NULL_MARKER`]. Returns `None` if `text` is
    /// shorter than one vector, or too long for a `u8` count.
    #[inline(always)]
    fn count_special_bytes(self, text: &[u8]) -> Option<u8> {
        let ((blocks, rest), last) = (text.as_chunks(), text.last_chunk().filter(|_| text.len() < 256)?);
        let match_lanes = |block: &[u8; 16]| {
            let add_matches = |all, special| all | u8x16::from_array(*block).simd_eq(u8x16::splat(special));
            self.list_special_bytes().into_iter().fold(add_matches(u8x16::splat(0), NULL_MARKER[0]), add_matches)
        };
        // The last block overlaps the previous one, so only its new lanes count. A matching lane is -1.
        let is_new = u8x16::from_array(*[[0; 16], [1; 16]].as_flattened()[rest.len()..].first_chunk()?);
        Some(blocks.iter().fold(match_lanes(last) & is_new, |counts, block| counts - match_lanes(block)).reduce_add())
    }

    /// Returns the bytes that require a field to be quoted.
    #[inline(always)]
    fn list_special_bytes(self) -> [u8; 4] {
        [self.delimiter, self.quote.unwrap_or(b'\n'), b'\n', b'\r']
    }
}

/// The byte encoding of fields. In both, two field sequences joined by [`Self::push_separator`] form a valid sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Delimited text, in which each field is unquoted or correctly quoted.
    Delimited(Dialect),
    /// Typed cells, as read by [`BinaryRow`](crate::BinaryRow).
    Binary,
}

impl Encoding {
    /// Appends `value` as one field.
    #[inline]
    pub fn push_value(self, value: &Value<'_>, out: &mut Vec<u8>) {
        match (self, value) {
            (Self::Binary, _) => push_cell(value, out),
            (Self::Delimited(dialect), Value::Text(text)) => dialect.push_field(text, out),
            (Self::Delimited(dialect), Value::Nested { json, .. }) => dialect.push_field(json, out),
            (Self::Delimited(dialect), _) => {
                let start = out.len();
                value.push_text(out);
                let is_common_delimiter = matches!(dialect.delimiter, b',' | b';' | b'\t' | b'|');
                if !is_common_delimiter && dialect.contains_special_byte(&out[start..]) {
                    dialect.push_field(&out.split_off(start), out);
                }
            }
        }
    }

    /// Appends the separator between two fields, if the encoding has one.
    #[inline(always)]
    pub fn push_separator(self, out: &mut Vec<u8>) {
        if let Self::Delimited(dialect) = self {
            out.push(dialect.delimiter);
        }
    }

    /// Returns a sequence of `count` null fields.
    pub fn encode_nulls(self, count: usize) -> Vec<u8> {
        match self {
            Self::Delimited(dialect) => vec![dialect.delimiter; count.saturating_sub(1)],
            Self::Binary => vec![binary_row::NULL; count],
        }
    }

    /// Appends `fields`, which cover all columns, as a terminated row.
    #[inline(always)]
    pub fn push_row(self, fields: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        append_slices(out, [fields]);
        self.end_row(start, out);
    }

    /// Terminates the row that begins at offset `start` of `out`.
    #[inline(always)]
    pub fn end_row(self, start: usize, out: &mut Vec<u8>) {
        if let Self::Delimited(dialect) = self {
            if out.len() == start {
                // A single null field would be a blank line, which readers skip.
                out.extend(dialect.quote.iter().flat_map(|quote| [*quote; 2]));
            }
            out.push(b'\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn push_cells_accepts_only_plain_text_without_special_bytes() {
        // The tags of text cells of 2 and 12 bytes equal a quote and a comma.
        let leading_values =
            [Value::Null, Value::text(b"ab"), Value::Numeral(b"-1.50"), Value::text(b"twelve bytes"), Value::Null];
        for (len, test_byte) in (1..220).flat_map(|len| b"x,\"\n\r\\".map(|test_byte| (len, test_byte))) {
            for offset in [0, len / 2, len - 1] {
                let text: Vec<u8> = (0..len).map(|index| if index == offset { test_byte } else { b'x' }).collect();
                for (last, is_plain_text) in [(Value::text(&text), test_byte == b'x'), (Value::Int(7), false)] {
                    let (mut cells, mut tag_offsets, mut expected) = (Vec::new(), Vec::new(), Vec::new());
                    for value in leading_values.iter().chain([&last]) {
                        tag_offsets.push(cells.len());
                        push_cell(value, &mut cells);
                        expected.push(b',');
                        Encoding::Delimited(Dialect::CSV).push_value(value, &mut expected);
                    }
                    let mut out = vec![b','];
                    assert_eq!(
                        Dialect::CSV.push_cells(&cells, tag_offsets.into_iter().skip(1), &mut out),
                        is_plain_text
                    );
                    assert_eq!(out, if is_plain_text { &expected[..] } else { b"," });
                }
            }
        }
    }

    #[test]
    fn fields_are_quoted_only_when_necessary() {
        let mut out = Vec::new();
        let dot_encoding = Encoding::Delimited(Dialect { delimiter: b'.', quote: Some(b'"') });
        for value in [Value::text(b"a,b"), Value::text(b"3\" \"x"), Value::text(b"\r"), Value::Float(1.5)] {
            dot_encoding.push_value(&value, &mut out);
            dot_encoding.push_separator(&mut out);
        }
        dot_encoding.end_row(out.len(), &mut out);
        assert_eq!(out, b"a,b.\"3\"\" \"\"x\".\"\r\".\"1.5\".\"\"\n");
    }
}
