//! The canonical encoding of a key part. Key files store these bytes and their hashes, so they must never change.
//!
//! 1. A part starts as its canonical text: text as it is, numbers with no exponent and no redundant zero or sign, and
//!    any other value in its output form.
//! 2. Under `trim` it loses Unicode's white space at both ends, and is null if nothing is left.
//! 3. Under `number`, a numeric part becomes the sortable encoding of `numeral` and skips the next step.
//!    Any other is prefixed with `FE`, and so sorts after numbers.
//! 4. Under `case` it is fully case folded, under `unicode` put in NFC, and under both it is NFC(fold(NFD(part))).
//! 5. Under `blanks` a null part is `FF`. Otherwise a key with a null part has no bytes and matches nothing.
//! 6. A single part is the key. Several are joined by `00`, with `00` and `01` inside them as `01 01` and `01 02`.

use std::borrow::Cow;

use caseless::Caseless;
use spilljoin_common::{Error, format_for_message, has_matching_byte};
use spilljoin_types::Value;
use unicode_normalization::UnicodeNormalization;

use crate::numeral::{Numeral, decode_sortable, push_sortable_decimal, push_sortable_text};
use crate::strings::get_trimmed_range;
use crate::value::to_text;
use crate::{Expr, Match};

pub(super) const SEPARATOR: u8 = 0x00;
const ESCAPE: u8 = 0x01;
const NOT_A_NUMBER: u8 = 0xFE;
pub(super) const NULL: u8 = 0xFF;
/// The maximum number of digits that [`is_canonical_integer`] accepts.
const MAX_INTEGER_DIGITS: usize = 38;

/// Returns whether `text` is a non-negative integer that is its own canonical text.
#[inline(always)]
pub fn is_canonical_integer(text: &[u8]) -> bool {
    matches!(text, [b'0'] | [b'1'..=b'9', ..])
        && text.len() <= MAX_INTEGER_DIGITS
        && !has_matching_byte(text, |byte| !byte.is_ascii_digit())
}

/// Splits a `key` of `part_count` parts, and removes their escapes.
pub(super) fn split_parts(key: &[u8], part_count: usize) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let is_composite = part_count > 1;
    key.split(move |byte| is_composite && *byte == SEPARATOR).take(part_count).map(move |part| {
        if !is_composite || !part.contains(&ESCAPE) {
            return Cow::Borrowed(part);
        }
        let mut bytes = part.iter().copied();
        let next =
            || bytes.next().and_then(|byte| if byte == ESCAPE { bytes.next()?.checked_sub(1) } else { Some(byte) });
        std::iter::from_fn(next).collect()
    })
}

/// Returns the text of a `part` that was encoded under `rules`, or `None` if it is null.
pub(super) fn decode_canonical_part(part: &[u8], rules: Match) -> Option<Cow<'_, [u8]>> {
    match part {
        [NULL] => None,
        [NOT_A_NUMBER, text @ ..] => Some(text.into()),
        _ if rules.number => decode_sortable(part).map(Cow::Owned),
        _ => Some(part.into()),
    }
}

/// Escapes the bytes from `start` on, so that none is a separator.
#[inline(always)]
pub(crate) fn escape_from(start: usize, out: &mut Vec<u8>) {
    #[cold]
    fn escape(start: usize, out: &mut Vec<u8>) {
        for byte in out.split_off(start) {
            if byte <= ESCAPE { out.extend([ESCAPE, byte + 1]) } else { out.push(byte) }
        }
    }
    if out[start..].iter().any(|byte| *byte <= ESCAPE) {
        escape(start, out);
    }
}

#[inline(always)]
pub(super) fn push_null_part(rules: Match, out: &mut Vec<u8>) -> bool {
    out.extend(rules.blanks.then_some(NULL));
    rules.blanks
}

#[inline(always)]
pub(super) fn push_text_part(mut text: &[u8], rules: Match, out: &mut Vec<u8>) -> bool {
    if rules.trim {
        text = text.trim_ascii();
        if !text
            .first()
            .zip(text.last())
            .is_some_and(|(first, last)| first.is_ascii_graphic() && last.is_ascii_graphic())
        {
            text = &text[get_trimmed_range(text, None, true, true)];
        }
        if text.is_empty() {
            return push_null_part(rules, out);
        }
    }
    if rules.number {
        if push_sortable_text(text, out) {
            return true;
        }
        out.push(NOT_A_NUMBER);
    }
    if (rules.case || rules.unicode) && !text.is_ascii() {
        push_normalized(text, rules, out);
    } else if rules.case {
        push_lowercase(text, out);
    } else {
        spilljoin_common::append_slices(out, [text]);
    }
    true
}

/// Lowercases eight ASCII bytes at a time (SWAR), because keys are too short for an auto-vectorized loop.
#[inline(always)]
fn push_lowercase(text: &[u8], out: &mut Vec<u8>) {
    const LANE_ONES: u64 = u64::MAX / 255;
    let to_lowercase = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        let at_least = |byte: u8| word + LANE_ONES * u64::from(0x80 - byte);
        (word | (at_least(b'A') & !at_least(b'Z' + 1) & (LANE_ONES * 0x80)) >> 2).to_le_bytes()
    };
    let Some(last) = text.last_chunk() else { return out.extend(text.iter().map(u8::to_ascii_lowercase)) };
    let last_start = out.len() + text.len() - last.len();
    text.as_chunks().0.iter().for_each(|chunk| out.extend_from_slice(&to_lowercase(chunk)));
    out.truncate(last_start);
    out.extend_from_slice(&to_lowercase(last));
}

fn push_normalized(text: &[u8], rules: Match, out: &mut Vec<u8>) {
    let text = String::from_utf8_lossy(text);
    let push = |character: char| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    match (rules.case, rules.unicode) {
        (true, true) => text.nfd().default_case_fold().nfc().for_each(push),
        (true, false) => text.chars().default_case_fold().for_each(push),
        _ => text.nfc().for_each(push),
    }
}

/// Appends the canonical text of a `value` of `part` that is not text. Returns false if it is null and matches nothing.
pub(super) fn push_canonical_part(
    part: &Expr,
    value: &Value<'_>,
    rules: Match,
    out: &mut Vec<u8>,
) -> Result<bool, Error> {
    let reject = |problem: &str, remedy: &str| {
        let cause = format!("{} '{}', {problem}", part.describe_source(), format_for_message(to_text(value.clone())));
        Err(Error::data(cause).remedy(remedy))
    };
    let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
    let number = match *value {
        Value::Null => return Ok(push_null_part(rules, out)),
        Value::Nested { .. } => return reject("a nested value, which cannot be a key", "join on text(…) of it"),
        Value::Int(number) => return Ok(push_text_part(integer.format(number).as_bytes(), rules, out)),
        Value::Numeral(text) => text,
        Value::Float(number) => float.format(number).as_bytes(),
        Value::Float32(number) => float.format(number).as_bytes(),
        _ => {
            push_formatted_part(value, rules, out);
            return Ok(true);
        }
    };
    match Numeral::parse(number).filter(|_| !rules.number) {
        None => Ok(push_text_part(number, rules, out)),
        Some(numeral) if numeral.push_canonical(out) => Ok(true),
        Some(_) => reject("which is too long to write without its exponent", "add --match number"),
    }
}

/// Appends a decimal, a time or a similar value, whose text is ASCII without surrounding spaces.
fn push_formatted_part(value: &Value<'_>, rules: Match, out: &mut Vec<u8>) {
    let start = out.len();
    match *value {
        Value::Decimal { units, scale } if rules.number => return push_sortable_decimal(units, scale, out),
        Value::Decimal { scale: 1.., .. } => {
            value.push_text(out);
            while out.pop_if(|last| *last == b'0').is_some() {}
            out.pop_if(|last| *last == b'.');
        }
        _ => {
            out.extend(rules.number.then_some(NOT_A_NUMBER));
            value.push_text(out);
        }
    }
    if rules.case {
        out[start..].make_ascii_lowercase();
    }
}
