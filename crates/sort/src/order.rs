//! Sort orders. Records are compared by a 64-bit key prefix, then by key, then by an optional secondary sort key.

use std::cmp::Ordering;

use spilljoin_common::{are_bytes_equal, combine_digits};
use spilljoin_types::Record;

/// The prefix of a row that cannot match any other. No key has it.
pub const NULL_PREFIX: u64 = 0;
/// The prefix of an exhausted cursor. No key has it.
pub const END_PREFIX: u64 = u64::MAX;

/// In an integer order, the prefix of any other key, and of the three integers that would have a reserved prefix.
pub(crate) const NON_INTEGER_PREFIX: u64 = END_PREFIX - 1;

/// The separator between the parts of a composite key.
const PART_SEPARATOR: u8 = 0;
/// An integer of up to this many digits cannot overflow `i64`.
const MAX_INTEGER_DIGITS: usize = 18;

/// Returns the hash of `key`, which is never [`NULL_PREFIX`] or [`END_PREFIX`].
#[inline(always)]
pub fn hash_key(key: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(key).clamp(NULL_PREFIX + 1, END_PREFIX - 1)
}

/// Returns the integer whose canonical digits are `key`, if there is one.
#[inline(always)]
pub fn parse_integer(key: &[u8]) -> Option<i64> {
    const ONES: u64 = u64::MAX / 0xff;
    let len @ 1..=8 = key.len() else { return parse_long_integer(key) };
    // One digit in each byte, with the last one in the lowest.
    let digits = (read_leading_bytes(key) ^ (ONES * u64::from(b'0'))) >> (64 - 8 * len);
    if (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80) != 0 || key[0] == b'0' {
        return parse_long_integer(key);
    }
    Some(combine_digits(digits) as i64)
}

#[inline(never)]
fn parse_long_integer(key: &[u8]) -> Option<i64> {
    let is_canonical = matches!(key, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    is_canonical.then(|| str::from_utf8(key).ok()?.parse().ok())?
}

/// Returns which of `partition_count` equal prefix ranges contains `prefix`.
#[inline(always)]
pub fn get_prefix_partition(prefix: u64, partition_count: usize) -> usize {
    (((prefix >> 32) * partition_count as u64) >> 32) as usize
}

/// An order of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    /// By hash, which is the cheapest order and distributes keys evenly.
    Hash,
    /// By a hash that is equal for all keys, to test collisions.
    ConstantHash,
    /// Lexicographic by bytes.
    Bytes,
    /// Part by part, with numbers by value and before other text, as `sort -n` and databases order them.
    Number,
    /// Canonical integers by value. All other keys have one prefix, which no table in this order contains.
    Integer,
    /// Like [`Self::Integer`], but by a hash that is different for each integer.
    IntegerHash,
}

/// A total order of keys, and optionally of the records with equal keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortOrder {
    /// The order of keys.
    pub key_order: KeyOrder,
    /// The index of the payload field whose bytes order records with equal keys.
    pub secondary_sort_key: Option<usize>,
}

impl KeyOrder {
    /// Returns a 64-bit prefix that is monotonic in this order. Different keys may have equal prefixes.
    #[inline(always)]
    pub fn get_prefix(self, key: &[u8]) -> u64 {
        match self {
            Self::Hash => hash_key(key),
            Self::ConstantHash => 1 << 63,
            Self::Bytes => read_leading_bytes(key).clamp(NULL_PREFIX + 1, END_PREFIX - 1),
            Self::Number => get_number_prefix(key),
            Self::Integer | Self::IntegerHash => {
                parse_integer(key).map_or(NON_INTEGER_PREFIX, |integer| self.get_integer_prefix(integer))
            }
        }
    }

    /// Returns whether the prefix of an integer identifies it, and is [`Self::get_integer_prefix`].
    #[inline(always)]
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Integer | Self::IntegerHash)
    }

    /// Returns the prefix of the digits of `integer`, in an order that [`Self::is_integer`].
    #[inline(always)]
    pub fn get_integer_prefix(self, integer: i64) -> u64 {
        let mut prefix = integer as u64 ^ 1 << 63;
        if self == Self::IntegerHash {
            // Each step is invertible.
            prefix = prefix.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            prefix = (prefix ^ prefix >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
        }
        if prefix == NULL_PREFIX || prefix == END_PREFIX { NON_INTEGER_PREFIX } else { prefix }
    }

    /// Compares keys whose prefixes are equal.
    #[inline(always)]
    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        match self {
            _ if are_bytes_equal(a, b) => Ordering::Equal,
            Self::Number => compare_numbers(a, b),
            _ => a.cmp(b),
        }
    }

    pub(crate) fn is_hash(self) -> bool {
        matches!(self, Self::Hash | Self::ConstantHash | Self::IntegerHash)
    }
}

impl SortOrder {
    /// Returns the approximate number of bytes of a record that a comparison reads beyond its start, for prefetching.
    pub(crate) fn get_comparison_bytes(self) -> usize {
        if self.secondary_sort_key.is_some() { 128 } else { 0 }
    }

    /// Compares records whose prefixes are equal.
    #[inline(never)]
    pub fn compare(self, a: Record<'_>, b: Record<'_>) -> Ordering {
        let compare_secondary_keys = || {
            self.secondary_sort_key.map_or(Ordering::Equal, |index| a.payload_field(index).cmp(b.payload_field(index)))
        };
        self.key_order.compare(a.key(), b.key()).then_with(compare_secondary_keys)
    }
}

/// Returns the longest common prefix of `a` and `b`.
#[inline(always)]
pub(crate) fn get_common_prefix<'a>(a: &'a [u8], b: &[u8]) -> &'a [u8] {
    if b.get(..a.len()).is_some_and(|start| are_bytes_equal(a, start)) {
        a
    } else {
        &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
    }
}

/// Returns the first 8 bytes as a big-endian integer, padded with zeros.
#[inline(always)]
pub(crate) fn read_leading_bytes(bytes: &[u8]) -> u64 {
    if let Some(first) = bytes.first_chunk() {
        return u64::from_be_bytes(*first);
    }
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(head), Some(tail)) => {
            u64::from(u32::from_be_bytes(*head)) << 32 | u64::from(u32::from_be_bytes(*tail)) << (64 - 8 * bytes.len())
        }
        _ => bytes.iter().zip([56, 48, 40]).fold(0, |word, (byte, shift)| word | u64::from(*byte) << shift),
    }
}

/// Returns the first part of `key` as a float, encoded so that it sorts as an integer. All non-numeric text has one
/// prefix above those.
#[inline]
fn get_number_prefix(key: &[u8]) -> u64 {
    let digits = key.iter().take(MAX_INTEGER_DIGITS).take_while(|byte| byte.is_ascii_digit());
    let (count, integer) =
        digits.fold((0, 0), |(count, integer), digit| (count + 1, integer * 10 + i64::from(digit - b'0')));
    let value = match key.get(count) {
        None | Some(&PART_SEPARATOR) if count > 0 => Some(integer as f64),
        _ => split_parts(key).next().and_then(parse_number),
    };
    value.map_or(END_PREFIX - 1, |value| value.to_bits() ^ ((value.to_bits() as i64 >> 63) as u64 | 1 << 63))
}

fn split_parts(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == PART_SEPARATOR)
}

fn parse_number(part: &[u8]) -> Option<f64> {
    str::from_utf8(part).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Correctness needs only a total order in which only identical keys are equal: an input that does not follow the order
/// is not merge-joined.
fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    let compare_parts = |(a, b): (&[u8], &[u8])| match (parse_number(a), parse_number(b)) {
        (Some(x), Some(y)) => x.total_cmp(&y).then_with(|| {
            // Canonical numerals that round to one float are still ordered by value.
            let count_integer_bytes = |numeral: &[u8]| numeral.iter().take_while(|byte| **byte != b'.').count();
            let by_magnitude = (count_integer_bytes(a), a).cmp(&(count_integer_bytes(b), b));
            if x.is_sign_negative() { by_magnitude.reverse() } else { by_magnitude }
        }),
        (x, y) => (x.is_none(), a).cmp(&(y.is_none(), b)),
    };
    split_parts(a)
        .zip(split_parts(b))
        .map(compare_parts)
        .find(|order| order.is_ne())
        .unwrap_or_else(|| a.len().cmp(&b.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ascending(key_order: KeyOrder, keys: &[&str]) {
        for (index, a) in keys.iter().enumerate() {
            for (other, b) in keys.iter().enumerate() {
                let (a, b) = (a.as_bytes(), b.as_bytes());
                assert_eq!(
                    key_order.get_prefix(a).cmp(&key_order.get_prefix(b)).then(key_order.compare(a, b)),
                    index.cmp(&other),
                    "{a:?} {b:?}"
                );
            }
        }
    }

    #[test]
    fn byte_order_is_consistent_across_the_prefix_boundary() {
        assert_ascending(
            KeyOrder::Bytes,
            &["", "\0", "a", "a\0", "abc", "abcd", "abcde", "abcdefgh", "abcdefghi", "b"],
        );
    }

    #[test]
    fn number_order_compares_each_part_by_value() {
        let large = ["9007199254740992", "9007199254740993", "99999999999999999999"];
        assert_ascending(
            KeyOrder::Number,
            &["-10", "-2.5", "0", "7", "07", "9\x009", "9\x0010", "9\0a", "10", "a", "b"],
        );
        assert_ascending(KeyOrder::Number, &large);
        let close = ["-9007199254740993", "-9007199254740992", "0.100000000000000000011", "0.10000000000000000002"];
        assert_ascending(KeyOrder::Number, &close);
    }

    #[test]
    fn only_canonical_digits_are_an_integer_key() {
        let powers = (0..19).flat_map(|exponent| [-1, 0].map(|offset| 10_i64.pow(exponent) + offset));
        for integer in powers.chain([-7, 12_345_678, 90_817, i64::MIN, i64::MAX]) {
            assert_eq!(parse_integer(integer.to_string().as_bytes()), Some(integer));
        }
        for key in ["", "07", "00", "+7", "-0", "7.5", "1:", "/1", "1\0", "1é", "9223372036854775808"] {
            assert_eq!(parse_integer(key.as_bytes()), None, "{key}");
        }
    }
}
