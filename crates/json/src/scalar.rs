//! Finds the end of common scalar values without parsing them, eight bytes at a time (SWAR).

use jiter::Jiter;

/// The lexical class of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueClass {
    Null,
    Bool,
    /// A number without a decimal point or exponent.
    Integer,
    Real,
    /// A string without escapes.
    Plain,
    Escaped,
    Nested,
}

impl ValueClass {
    /// Returns the class of the valid value `json`.
    pub fn classify(json: &[u8]) -> Self {
        match json.first() {
            Some(b'"') if memchr::memchr(b'\\', json).is_some() => Self::Escaped,
            Some(b'"') => Self::Plain,
            Some(b'[' | b'{') => Self::Nested,
            Some(b't' | b'f') => Self::Bool,
            Some(b'n') | None => Self::Null,
            _ if json.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => Self::Real,
            _ => Self::Integer,
        }
    }
}

/// Calls `visit` with the decoded text of the valid string `json`.
#[inline(always)]
pub(crate) fn with_text<T>(class: ValueClass, json: &[u8], visit: impl FnOnce(&[u8]) -> T) -> T {
    match class {
        ValueClass::Escaped => visit(Jiter::new(json).next_str().unwrap_or_default().as_bytes()),
        _ => visit(&json[1..json.len() - 1]),
    }
}

/// Returns NaN or an infinity, if `text` is the string that represents it.
pub(crate) fn parse_non_finite(text: &[u8]) -> Option<f64> {
    match text {
        b"NaN" => Some(f64::NAN),
        b"Infinity" => Some(f64::INFINITY),
        b"-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

/// Longer numbers are left to jiter, which has its own limit.
const MAX_NUMBER_BYTES: usize = 64;

/// Returns the class and end of the value at `start`, if it is a keyword, a plain string or a number with no exponent.
#[inline(always)]
pub(crate) fn scan_value(line: &[u8], start: usize) -> Option<(ValueClass, usize)> {
    let word = |word: &[u8], class| line[start..].starts_with(word).then_some((class, start + word.len()));
    match *line.get(start)? {
        b'"' => {
            let end = find_flagged_byte(line, start + 1, flag_string_ends);
            (*line.get(end)? == b'"').then_some((ValueClass::Plain, end + 1))
        }
        b'n' => word(b"null", ValueClass::Null),
        b't' => word(b"true", ValueClass::Bool),
        b'f' => word(b"false", ValueClass::Bool),
        first => scan_number(line, start + usize::from(first == b'-')),
    }
}

#[inline(always)]
fn scan_number(line: &[u8], start: usize) -> Option<(ValueClass, usize)> {
    let point = find_flagged_byte(line, start, flag_non_digits);
    if point == start || (line[start] == b'0' && point > start + 1) {
        return None;
    }
    let (class, end) = match *line.get(point)? {
        b'.' => (
            ValueClass::Real,
            Some(find_flagged_byte(line, point + 1, flag_non_digits)).filter(|end| *end > point + 1)?,
        ),
        _ => (ValueClass::Integer, point),
    };
    (!matches!(line.get(end)?, b'e' | b'E') && end - start <= MAX_NUMBER_BYTES).then_some((class, end))
}

/// Returns the offset of the first byte from `position` that `get_mask` flags, or the end of `line`. `get_mask` must
/// flag a zero byte, and only its lowest flag need be exact.
#[inline(always)]
fn find_flagged_byte(line: &[u8], mut position: usize, get_mask: impl Fn(u64) -> u64) -> usize {
    loop {
        let rest = &line[position..];
        let word = match (rest.first_chunk(), line.last_chunk()) {
            (Some(word), _) => u64::from_le_bytes(*word),
            (None, Some(last)) => u64::from_le_bytes(*last).unbounded_shr(8 * (8 - rest.len() as u32)),
            (None, None) => rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
        };
        match get_mask(word) {
            0 => position += 8,
            mask => return position + mask.trailing_zeros() as usize / 8,
        }
    }
}

const fn broadcast(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Flags quotes, backslashes and control characters.
#[inline(always)]
fn flag_string_ends(word: u64) -> u64 {
    // Flipping bit 1 turns the quote into 0x20 and keeps the controls below it, so one comparison finds them all.
    let below = |word: u64, bound| word.wrapping_sub(broadcast(bound)) & !word & broadcast(0x80);
    below(word ^ broadcast(2), 0x21) | below(word ^ broadcast(b'\\'), 1)
}

#[inline(always)]
fn flag_non_digits(word: u64) -> u64 {
    let values = word ^ broadcast(b'0');
    (values.wrapping_add(broadcast(0x76)) | values) & broadcast(0x80)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flagged_byte_is_found_at_every_offset() {
        for (byte, len) in (0..=255_u8).flat_map(|byte| (1..20).map(move |len| (byte, len))) {
            for position in 0..len {
                let mut line = vec![b'7'; len];
                line[position] = byte;
                let stop = |get_mask: bool| if get_mask { position } else { len };
                assert_eq!(find_flagged_byte(&line, 0, flag_non_digits), stop(!byte.is_ascii_digit()));
                assert_eq!(find_flagged_byte(&line, 0, flag_string_ends), stop(matches!(byte, b'"' | b'\\' | ..b' ')));
            }
        }
    }
}
