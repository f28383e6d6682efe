//! Encodes binary rows as JSON Lines.

use spilljoin_common::{KIB, Result, append_slices, has_matching_byte};
use spilljoin_types::{BinaryRow, Column, Value, check_distinct_names};

/// Longer values are written in parts of this size, so that no buffer must hold a whole row.
const PART_BYTES: usize = 4 * KIB;
/// Maximum number of output bytes for one input byte, as in `\u001f`.
const MAX_ESCAPE_BYTES: usize = 6;

/// Encodes rows as objects with one field for each column.
#[derive(Debug)]
pub struct JsonRowEncoder {
    /// The bytes that precede each column's value: a brace or a comma, the name and a colon.
    prefixes: Vec<Vec<u8>>,
}

/// The position of [`JsonRowEncoder::encode_rows`] in a batch. The default is its start.
#[derive(Clone, Copy, Debug, Default)]
pub struct EncodePosition {
    /// Offset of the next cell.
    offset: usize,
    column_index: usize,
    /// Number of bytes of that cell's value that have been encoded.
    value_offset: usize,
}

impl JsonRowEncoder {
    /// Fails if two `columns` have the same name, since JSON readers would keep only one.
    pub fn new(columns: &[Column]) -> Result<Self> {
        check_distinct_names(columns, "JSON")?;
        let prefix = |(index, column): (usize, &Column)| {
            let mut prefix = vec![if index == 0 { b'{' } else { b',' }, b'"'];
            push_escaped(column.name.as_bytes(), &mut prefix);
            prefix.extend_from_slice(b"\":");
            prefix
        };
        Ok(Self { prefixes: columns.iter().enumerate().map(prefix).collect() })
    }

    /// Returns the bytes that a row has for the names of its columns.
    pub fn get_name_bytes(&self) -> usize {
        self.prefixes.iter().map(Vec::len).sum()
    }

    /// Returns the encoder's memory in bytes.
    pub fn get_memory_bytes(&self) -> usize {
        self.prefixes.iter().map(|prefix| prefix.capacity() + 2 * size_of::<Vec<u8>>()).sum()
    }

    /// Returns the maximum number of bytes by which [`Self::encode_rows`] can exceed its `limit`.
    pub fn get_max_overshoot_bytes(&self) -> usize {
        self.prefixes.iter().map(Vec::len).max().unwrap_or(0) + MAX_ESCAPE_BYTES * PART_BYTES + 8
    }

    /// Encodes `rows` from `position` until `out` has `limit` bytes, which may be in the middle of a line. Returns
    /// whether the batch is finished.
    pub fn encode_rows(&self, rows: &[u8], position: &mut EncodePosition, limit: usize, out: &mut Vec<u8>) -> bool {
        while out.len() < limit {
            let mut cells = BinaryRow(&rows[position.offset..]);
            let (Some(value), Some(prefix)) = (cells.next(), self.prefixes.get(position.column_index)) else {
                return true;
            };
            if position.value_offset == 0 {
                append_slices(out, [prefix]);
            }
            position.value_offset = push_value(&value, position.value_offset, out);
            if position.value_offset == 0 {
                position.offset = rows.len() - cells.0.len();
                position.column_index += 1;
                if position.column_index == self.prefixes.len() {
                    position.column_index = 0;
                    out.extend_from_slice(b"}\n");
                }
            }
        }
        position.offset == rows.len()
    }
}

/// Appends `value` as JSON.
pub fn push_json(value: &Value<'_>, out: &mut Vec<u8>) {
    let mut value_offset = push_value(value, 0, out);
    while value_offset > 0 {
        value_offset = push_value(value, value_offset, out);
    }
}

/// Returns an upper bound on the length of `value` as JSON. The bound is tight for long values.
pub fn json_len_bound(value: &Value<'_>) -> usize {
    const MAX_SCALAR_BYTES: usize = 64;
    let escaped = |byte: &&u8| matches!(**byte, b'"' | b'\\' | ..b' ');
    MAX_SCALAR_BYTES
        + match *value {
            Value::Text(ref text) => text.len() + (MAX_ESCAPE_BYTES - 1) * text.iter().filter(escaped).count(),
            Value::Numeral(json) | Value::Nested { json, .. } => json.len(),
            Value::Binary(bytes) => 2 * bytes.len(),
            _ => 0,
        }
}

/// Appends the part of `value` at `value_offset`. Returns the offset of the next part, or 0 after the last.
#[inline(always)]
fn push_value(value: &Value<'_>, value_offset: usize, out: &mut Vec<u8>) -> usize {
    match *value {
        Value::Text(ref text) => return push_part(text, value_offset, (b"\"", b"\""), push_escaped, out),
        Value::Numeral(json) | Value::Nested { json, .. } => {
            return push_part(json, value_offset, (b"", b""), push_on_one_line, out);
        }
        Value::Binary(bytes) => return push_part(bytes, value_offset, (b"\"\\\\x", b"\""), push_hexadecimal, out),
        Value::Null => out.extend_from_slice(b"null"),
        Value::Float(number) if !number.is_finite() => push_non_finite(number, out),
        Value::Float32(number) if !number.is_finite() => push_non_finite(number.into(), out),
        Value::Bool(_) | Value::Int(_) | Value::Decimal { .. } | Value::Float(_) | Value::Float32(_) => {
            value.push_text(out);
        }
        Value::Date(_) | Value::Time(_) | Value::Timestamp { .. } => push_quoted(value, out),
    }
    0
}

#[inline(always)]
fn push_part(
    content: &[u8],
    value_offset: usize,
    (before, after): (&[u8], &[u8]),
    push: impl Fn(&[u8], &mut Vec<u8>),
    out: &mut Vec<u8>,
) -> usize {
    if value_offset == 0 {
        out.extend_from_slice(before);
    }
    let end = content.len().min(value_offset + PART_BYTES);
    push(&content[value_offset..end], out);
    if end < content.len() {
        return end;
    }
    out.extend_from_slice(after);
    0
}

fn push_quoted(value: &Value<'_>, out: &mut Vec<u8>) {
    out.push(b'"');
    value.push_text(out);
    out.push(b'"');
}

/// JSON has no non-finite numbers, and null would lose them. Most float parsers accept these strings.
fn push_non_finite(number: f64, out: &mut Vec<u8>) {
    out.extend_from_slice(match number {
        f64::INFINITY => b"\"Infinity\"",
        f64::NEG_INFINITY => b"\"-Infinity\"",
        _ => b"\"NaN\"",
    });
}

/// Replaces line breaks with spaces. In valid JSON they occur only between tokens.
#[inline]
fn push_on_one_line(json: &[u8], out: &mut Vec<u8>) {
    out.extend(json.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }));
}

fn push_hexadecimal(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(bytes.iter().flat_map(|byte| to_hex_digits(*byte)));
}

fn to_hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|nibble| b"0123456789abcdef"[usize::from(nibble)])
}

#[inline]
fn push_escaped(text: &[u8], out: &mut Vec<u8>) {
    if !has_matching_byte(text, |byte| (byte == b'"') | (byte == b'\\') | (byte < b' ')) {
        return append_slices(out, [text]);
    }
    for &byte in text {
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            ..b' ' => out.extend(b"\\u00".iter().copied().chain(to_hex_digits(byte))),
            _ => out.push(byte),
        }
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_types::{DataType, push_cell};

    use super::*;

    /// Returns the output for one column `v`, encoded with the smallest possible limit at each call.
    fn encode_values(values: &[Value<'_>]) -> String {
        let encoder = JsonRowEncoder::new(&[Column::new("v", DataType::Mixed)]).unwrap();
        let (mut rows, mut out, mut position) = (Vec::new(), Vec::new(), EncodePosition::default());
        values.iter().for_each(|value| push_cell(value, &mut rows));
        loop {
            let limit = out.len() + 1;
            let finished = encoder.encode_rows(&rows, &mut position, limit, &mut out);
            assert!(out.len() <= limit + encoder.get_max_overshoot_bytes());
            if finished {
                return String::from_utf8(out).unwrap();
            }
        }
    }

    #[test]
    fn every_value_type_is_encoded() {
        let cases = [
            (Value::Null, "null"),
            (Value::Bool(true), "true"),
            (Value::text(b"007"), r#""007""#),
            (Value::text(b""), r#""""#),
            (Value::text("é\"\\\n\t\x01".as_bytes()), r#""é\"\\\n\t\u0001""#),
            (Value::Numeral(b"2.50E+3"), "2.50E+3"),
            (Value::Decimal { units: -250, scale: 2 }, "-2.50"),
            (Value::Float(f64::NAN), r#""NaN""#),
            (Value::Float(f64::INFINITY), r#""Infinity""#),
            (Value::Float32(f32::NEG_INFINITY), r#""-Infinity""#),
            (Value::Date(1), r#""1970-01-02""#),
            (Value::Binary(b"\x00\xfe"), r#""\\x00fe""#),
            (Value::Nested { json: b"[1,\n2]", native: b"x" }, "[1, 2]"),
        ];
        for (value, expected) in cases {
            assert_eq!(encode_values(&[value]), format!("{{\"v\":{expected}}}\n"));
        }
    }

    #[test]
    fn long_value_is_written_in_parts() {
        for len in [PART_BYTES - 1, PART_BYTES, PART_BYTES + 1, 3 * PART_BYTES] {
            let text = vec![1; len];
            let expected = format!("{{\"v\":\"{}\"}}\n{{\"v\":7}}\n", "\\u0001".repeat(len));
            assert_eq!(encode_values(&[Value::text(&text), Value::Int(7)]), expected);
        }
    }

    #[test]
    fn duplicate_column_names_are_rejected() {
        let columns = ["a", "b", "a"].map(|name| Column::new(name, DataType::Text));
        assert!(JsonRowEncoder::new(&columns).unwrap_err().to_string().contains("both named \"a\""));
    }
}
