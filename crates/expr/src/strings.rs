//! String functions. Positions and lengths count characters.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memmem;
use spilljoin_common::{Error, Result};
use spilljoin_types::Value;

use crate::decimal::Decimal;
use crate::value::to_text;

/// The maximum number of bytes that one `replace` may add to a value, so that it cannot exceed the memory budget.
const MAX_REPLACE_GROWTH_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TextFunction {
    Concat,
    Lower,
    Upper,
    Trim { start: bool, end: bool },
    Substr,
    Length,
    Replace,
}

impl TextFunction {
    /// Applies the function. An operand is null only if the call omits it.
    pub fn apply<'a>(self, [first, second, third]: [Value<'a>; 3]) -> Result<Value<'a>> {
        let text = to_text(first);
        Ok(Value::Text(match self {
            Self::Length => return Ok(Value::Int(list_character_offsets(&text).count() as i64)),
            Self::Concat => [text, to_text(second)].concat().into(),
            Self::Lower if text.is_ascii() => text.to_ascii_lowercase().into(),
            Self::Upper if text.is_ascii() => text.to_ascii_uppercase().into(),
            Self::Lower => String::from_utf8_lossy(&text).to_lowercase().into_bytes().into(),
            Self::Upper => String::from_utf8_lossy(&text).to_uppercase().into_bytes().into(),
            Self::Trim { start, end } => {
                let characters = (!second.is_null()).then(|| to_text(second));
                let range = get_trimmed_range(&text, characters.as_deref(), start, end);
                slice_text(text, range)
            }
            Self::Substr => {
                let to_integer = |value| {
                    Decimal::from_value(value).and_then(|number| number.round_to_scale(0)).map(|number| number.units)
                };
                let range = get_substring_range(&text, to_integer(&second).unwrap_or(1), to_integer(&third));
                slice_text(text, range)
            }
            Self::Replace => replace(text, &to_text(second), &to_text(third))?,
        }))
    }
}

fn list_character_offsets(text: &[u8]) -> impl Iterator<Item = usize> {
    text.iter().enumerate().filter(|(_, byte)| **byte & 0xC0 != 0x80).map(|(offset, _)| offset)
}

fn slice_text(text: Cow<'_, [u8]>, range: Range<usize>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text[range].into(),
        Cow::Owned(text) => text[range].to_vec().into(),
    }
}

/// Returns the range of `text` that remains after trimming `characters` (by default, Unicode white space) from the
/// chosen ends.
pub(crate) fn get_trimmed_range(text: &[u8], characters: Option<&[u8]>, start: bool, end: bool) -> Range<usize> {
    let Ok(string) = str::from_utf8(text) else { return 0..text.len() };
    let characters = characters.map(String::from_utf8_lossy);
    let is_trimmed =
        |character: char| characters.as_ref().map_or(character.is_whitespace(), |set| set.contains(character));
    let rest = if start { string.trim_start_matches(is_trimmed) } else { string };
    let from = string.len() - rest.len();
    from..from + if end { rest.trim_end_matches(is_trimmed).len() } else { rest.len() }
}

/// Returns the byte range of `count` characters from `start`, which is 1-based, or counts from the end if negative.
fn get_substring_range(text: &[u8], start: i128, count: Option<i128>) -> Range<usize> {
    let first = if start < 0 { list_character_offsets(text).count() as i128 + start } else { start - 1 };
    let get_offset = |character: i128| {
        list_character_offsets(text).nth(character.clamp(0, text.len() as i128) as usize).unwrap_or(text.len())
    };
    get_offset(first)..count.map_or(text.len(), |count| get_offset(first.saturating_add(count.max(0))))
}

fn replace<'a>(text: Cow<'a, [u8]>, from: &[u8], to: &[u8]) -> Result<Cow<'a, [u8]>> {
    if from.is_empty() || memmem::find(&text, from).is_none() {
        return Ok(text);
    }
    let (mut out, mut copied) = (Vec::with_capacity(text.len()), 0);
    for offset in memmem::find_iter(&text, from) {
        out.extend_from_slice(&text[copied..offset]);
        out.extend_from_slice(to);
        copied = offset + from.len();
        if out.len() > copied + MAX_REPLACE_GROWTH_BYTES {
            return Err(Error::data("replace(…) would add over 1 MiB to one value").remedy("replace with less text"));
        }
    }
    out.extend_from_slice(&text[copied..]);
    Ok(out.into())
}
