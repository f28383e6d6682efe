//! Decimal numerals of any length, and an order-preserving byte encoding of them.
//!
//! A number other than zero is ±0.d₁d₂…dₙ × 100^E, in digits of base 100 of which the first and last are not 0.
//!
//! | Number | Bytes |
//! |---|---|
//! | zero | `80` |
//! | positive, E from -32 to 32 | `C0` + E, then the digits |
//! | positive, E less or greater | `90` or `F0`, E + 2^63 in ten groups of 7 bits (each + 2), then the digits |
//! | negative | 256 minus each byte of its absolute value |
//!
//! A digit d is the byte 2d + 3, and the last 2d + 2. So no encoding is a prefix of another, none contains `00`, `01` or
//! `FF`, and the first 8 bytes distinguish all integers of up to 14 digits. Users' files depend on these bytes.

const ZERO_TAG: u8 = 0x80;
const LOW_EXPONENT_TAG: u8 = 0x90;
const INLINE_EXPONENT_BIAS: u8 = 0xC0;
const HIGH_EXPONENT_TAG: u8 = 0xF0;
const EXPONENT_GROUPS: usize = 10;
/// The maximum number of zeros that expanding an exponent may add.
const MAX_PADDING_ZEROS: i64 = 1000;

/// ±0.`head``tail` × 10^`point`, with no zero at either end of the digits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Numeral<'a> {
    pub is_negative: bool,
    head: &'a [u8],
    tail: &'a [u8],
    pub point: i64,
    /// The number of fractional digits as written, including trailing zeros.
    pub written_scale: i64,
}

impl<'a> Numeral<'a> {
    /// Parses `[+-]digits[.digits][e[+-]digits]`, where one side of the point may be empty.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (is_negative, text) = split_sign(text);
        let (integer_part, rest) = split_digits(text);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&rest[..0], rest), split_digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse::<i64>().ok()?,
            _ => return None,
        };
        if integer_part.len() + fraction.len() == 0 || exponent.unsigned_abs() >= 10u64.pow(18) {
            return None;
        }
        let mut head = trim_leading_zeros(integer_part);
        let tail = if head.is_empty() { trim_leading_zeros(fraction) } else { fraction };
        let point = exponent + head.len() as i64 - (fraction.len() - tail.len()) as i64;
        let tail = trim_trailing_zeros(tail);
        if tail.is_empty() {
            head = trim_trailing_zeros(head);
        }
        Some(Self { is_negative, head, tail, point, written_scale: fraction.len() as i64 - exponent })
    }

    /// Returns the number of significant digits; 0 for zero.
    pub fn len(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    pub fn digits(&self) -> impl Iterator<Item = u8> {
        self.head.iter().chain(self.tail).map(|digit| digit - b'0')
    }

    /// Appends the numeral without an exponent or redundant zeros. Returns false and appends nothing if that would add
    /// more than [`MAX_PADDING_ZEROS`] zeros.
    pub fn push_canonical(&self, out: &mut Vec<u8>) -> bool {
        let len = self.len() as i64;
        if len == 0 {
            out.push(b'0');
            return true;
        }
        if self.point < -MAX_PADDING_ZEROS || self.point > len + MAX_PADDING_ZEROS {
            return false;
        }
        out.extend(self.is_negative.then_some(b'-'));
        if self.point <= 0 {
            out.extend_from_slice(b"0.");
            out.resize(out.len() + self.point.unsigned_abs() as usize, b'0');
        }
        let start = out.len();
        out.extend_from_slice(self.head);
        out.extend_from_slice(self.tail);
        if self.point >= len {
            out.resize(start + self.point as usize, b'0');
        } else if self.point > 0 {
            out.insert(start + self.point as usize, b'.');
        }
        true
    }

    pub fn push_sortable(&self, out: &mut Vec<u8>) {
        if self.len() == 0 {
            return out.push(ZERO_TAG);
        }
        let start = out.len();
        match (self.point + 1).div_euclid(2) {
            exponent @ -32..=32 => out.push(INLINE_EXPONENT_BIAS.wrapping_add_signed(exponent as i8)),
            exponent => {
                out.push(if exponent < 0 { LOW_EXPONENT_TAG } else { HIGH_EXPONENT_TAG });
                let biased = exponent.cast_unsigned() ^ (1 << 63);
                out.extend((0..EXPONENT_GROUPS).rev().map(|group| (biased >> (7 * group)) as u8 % 128 + 2));
            }
        }
        let mut digits = (self.point % 2 != 0).then_some(0).into_iter().chain(self.digits());
        while let Some(tens) = digits.next() {
            out.push(2 * (10 * tens + digits.next().unwrap_or(0)) + 3);
        }
        let last = out.len() - 1;
        out[last] -= 1;
        if self.is_negative {
            out[start..].iter_mut().for_each(|byte| *byte = byte.wrapping_neg());
        }
    }
}

/// Appends the sortable encoding of the numeral `text`. Returns false and appends nothing if `text` is not a numeral.
#[inline]
pub(crate) fn push_sortable_text(text: &[u8], out: &mut Vec<u8>) -> bool {
    push_plain_integer(text, out) || Numeral::parse(text).map(|numeral| numeral.push_sortable(out)).is_some()
}

/// Appends the sortable encoding of `units` / 10^`scale`.
pub(crate) fn push_sortable_decimal(units: i128, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = match i64::try_from(units) {
        Ok(small) => buffer.format(small).as_bytes(),
        Err(_) => buffer.format(units).as_bytes(),
    };
    if scale == 0 {
        push_sortable_text(digits, out);
    } else if let Some(numeral) = Numeral::parse(digits) {
        Numeral { point: numeral.point - i64::from(scale), ..numeral }.push_sortable(out);
    }
}

/// The SWAR fast path of [`push_sortable_text`] for up to 30 unsigned digits, with optional leading zeros and `.0`.
#[inline]
fn push_plain_integer(text: &[u8], out: &mut Vec<u8>) -> bool {
    const LANE_ONES: u64 = u64::MAX / 255;
    const LANE_THREES: u128 = u128::MAX / 255 * 3;
    let text = trim_leading_zeros(text.strip_suffix(b".0").unwrap_or(text));
    let (1..=30, Some(b'1'..)) = (text.len(), text.first()) else { return false };
    let (leading_digits, chunks) = text.as_rchunks::<8>();
    let (mut word, mut is_valid) = (0u128, true);
    let mut push_chunk = |characters: u64| {
        let digits = characters ^ (LANE_ONES * u64::from(b'0'));
        is_valid &= (digits | digits.wrapping_add(LANE_ONES * (0x80 - 10))) & (LANE_ONES * 0x80) == 0;
        let pairs = (digits >> 8 & 0x000f_000f_000f_000f) * 20 + (digits & 0x000f_000f_000f_000f) * 2;
        let fours = (pairs | pairs >> 8) & 0x0000_ffff_0000_ffff;
        word = word << 32 | u128::from((fours | fours >> 16) as u32);
    };
    push_chunk(
        leading_digits.iter().fold(LANE_ONES * u64::from(b'0'), |chunk, character| chunk << 8 | u64::from(*character)),
    );
    chunks.iter().for_each(|chunk| push_chunk(u64::from_be_bytes(*chunk)));
    if is_valid {
        let count = text.len().div_ceil(2);
        let zeros = word.trailing_zeros() as usize / 8;
        let digits = ((word + LANE_THREES - (1 << (8 * zeros))) << (128 - 8 * count)) >> 8;
        let end = out.len() + 1 + count - zeros;
        out.extend_from_slice(&((u128::from(INLINE_EXPONENT_BIAS + count as u8) << 120) | digits).to_be_bytes());
        out.truncate(end);
    }
    is_valid
}

/// Decodes the sortable encoding `bytes` as a numeral.
pub(crate) fn decode_sortable(bytes: &[u8]) -> Option<Vec<u8>> {
    let is_negative = *bytes.first()? < ZERO_TAG;
    let mut bytes = bytes.iter().map(|byte| if is_negative { byte.wrapping_neg() } else { *byte });
    let exponent = match bytes.next()? {
        LOW_EXPONENT_TAG | HIGH_EXPONENT_TAG => {
            let groups = bytes.by_ref().take(EXPONENT_GROUPS);
            (groups.fold(0u64, |sum, group| (sum << 7) | u64::from(group.wrapping_sub(2))) ^ (1 << 63)).cast_signed()
        }
        head => i64::from(head) - i64::from(INLINE_EXPONENT_BIAS),
    };
    let digits: String = bytes.map(|byte| format!("{:02}", byte.saturating_sub(2) / 2)).collect();
    let text = format!("{}0.{digits}e{}", if is_negative { "-" } else { "" }, exponent.checked_mul(2)?);
    let mut canonical = Vec::new();
    let is_short = Numeral::parse(text.as_bytes())?.push_canonical(&mut canonical);
    Some(if is_short { canonical } else { text.into_bytes() })
}

#[inline]
pub(crate) fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

#[inline]
pub(crate) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

#[inline]
fn trim_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|digit| **digit == b'0').count()..]
}

fn trim_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|digit| *digit != b'0').map_or(0, |last| last + 1)]
}
