//! The min/max statistics of a page or a column chunk, by which readers prune it.

use spilljoin_common::dispatch_simd;

use super::plain::PlainStrings;
use crate::primitive_type::{PrimitiveType, ValueType, decode_big_endian};

/// Longer bounds are truncated to keep the footer small.
const MAX_BOUND_BYTES: usize = 64;

#[derive(Default)]
pub struct Statistics {
    numbers: Option<(i128, i128)>,
    floats: Option<(f64, f64)>,
    has_nan: bool,
    /// Truncated to `MAX_BOUND_BYTES + 1`.
    strings: Option<[Vec<u8>; 2]>,
}

/// Returns the smallest and the largest `number` among the values of `N` bytes in `plain`.
pub fn find_min_max<const N: usize, T: Ord + Copy + Into<i128>>(
    plain: &[u8],
    number: impl Fn([u8; N]) -> T,
) -> Option<(i128, i128)> {
    let mut numbers = plain.as_chunks::<N>().0.iter().map(|bytes| number(*bytes));
    let first = numbers.next()?;
    let (min, max) = dispatch_simd(
        #[inline(always)]
        || numbers.fold((first, first), |(min, max), next| (min.min(next), max.max(next))),
    );
    Some((min.into(), max.into()))
}

fn merge_bounds((a, b): (i128, i128), (c, d): (i128, i128)) -> (i128, i128) {
    (a.min(c), b.max(d))
}

/// Converts between the sign-extended `bits` of a float of `bit_count` bits and an integer in IEEE 754's total order.
#[inline(always)]
fn toggle_total_order(bits: i64, bit_count: u32) -> i64 {
    bits ^ (bits >> 63) & (i64::MAX >> (64 - bit_count))
}

/// Compares strings a word at a time. Where they share a long prefix, that is faster than a call to `memcmp`.
#[inline(always)]
fn is_less(first: &[u8], second: &[u8]) -> bool {
    let ((first_words, _), (second_words, _)) = (first.as_chunks::<8>(), second.as_chunks::<8>());
    let mut offset = 0;
    for (first_word, second_word) in first_words.iter().zip(second_words) {
        if first_word != second_word {
            return u64::from_be_bytes(*first_word) < u64::from_be_bytes(*second_word);
        }
        offset += size_of::<u64>();
    }
    first[offset..].iter().lt(&second[offset..])
}

impl Statistics {
    /// Updates the bounds with the values in `plain`.
    pub fn update(&mut self, primitive: &PrimitiveType, plain: &[u8]) {
        let mut numbers = None;
        match (primitive.value_type, primitive.width) {
            (ValueType::Unsigned, Some(4)) => numbers = find_min_max(plain, u32::from_le_bytes),
            (ValueType::Unsigned, _) => numbers = find_min_max(plain, u64::from_le_bytes),
            (_, Some(4)) if primitive.is_integer() => numbers = find_min_max(plain, i32::from_le_bytes),
            (_, _) if primitive.is_integer() => numbers = find_min_max(plain, i64::from_le_bytes),
            (ValueType::Bool, _) => numbers = find_min_max(plain, u8::from_le_bytes),
            (ValueType::Decimal { .. }, Some(16)) => numbers = find_min_max(plain, i128::from_be_bytes),
            (ValueType::Decimal { .. }, Some(width @ ..=16)) => {
                numbers =
                    plain.chunks(width).flat_map(decode_big_endian).map(|units| (units, units)).reduce(merge_bounds);
            }
            (ValueType::Float, Some(4)) => {
                let bounds =
                    find_min_max(plain, |bytes| toggle_total_order(i32::from_le_bytes(bytes).into(), 32) as i32);
                self.add_floats(bounds, |key| f32::from_bits(toggle_total_order(key, 32) as u32).into());
            }
            (ValueType::Float, Some(8)) => {
                let bounds = find_min_max(plain, |bytes| toggle_total_order(i64::from_le_bytes(bytes), 64));
                self.add_floats(bounds, |key| f64::from_bits(toggle_total_order(key, 64) as u64));
            }
            (ValueType::Text, None) => self.add_strings(PlainStrings(plain)),
            _ => {}
        }
        self.numbers = self.numbers.into_iter().chain(numbers).reduce(merge_bounds);
    }

    /// Widens the bounds to include those of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.numbers = self.numbers.into_iter().chain(other.numbers).reduce(merge_bounds);
        self.floats = self.floats.into_iter().chain(other.floats).reduce(|(a, b), (c, d)| (a.min(c), b.max(d)));
        self.has_nan |= other.has_nan;
        if let Some([min, max]) = &other.strings {
            self.merge_strings(min, max);
        }
    }

    /// Adds the `bounds` of floats in total order, which has NaN at both ends.
    fn add_floats(&mut self, bounds: Option<(i128, i128)>, to_float: impl Fn(i64) -> f64) {
        let floats = bounds.map(|(min, max)| (to_float(min as i64), to_float(max as i64)));
        let has_nan = floats.is_some_and(|(min, max)| min.is_nan() || max.is_nan());
        self.merge(&Self { floats, has_nan, ..Self::default() });
    }

    /// Updates the bounds with `strings`, which are items of [`PlainStrings`].
    pub fn add_strings<'a>(&mut self, strings: impl Iterator<Item = (&'a [u8], u64)>) {
        // The first eight bytes, as a big-endian integer, decide nearly every comparison.
        let mut strings = strings.map(|(string, start)| (start.swap_bytes(), string));
        let Some(first) = strings.next() else { return };
        let (mut min, mut max) = (first, first);
        for string in strings {
            if string.0 >= max.0 && (string.0 > max.0 || is_less(max.1, string.1)) {
                max = string;
            } else if string.0 <= min.0 && (string.0 < min.0 || is_less(string.1, min.1)) {
                min = string;
            }
        }
        self.merge_strings(min.1, max.1);
    }

    fn merge_strings(&mut self, min: &[u8], max: &[u8]) {
        let [min, max] = [min, max].map(|string| string[..string.len().min(MAX_BOUND_BYTES + 1)].to_vec());
        self.strings = Some(match self.strings.take() {
            Some([a, b]) => [a.min(min), b.max(max)],
            None => [min, max],
        });
    }

    /// Returns whether the minimum and the maximum are values of the chunk, and not truncated ones.
    pub fn get_exactness(&self) -> [bool; 2] {
        self.strings.as_ref().map_or([true; 2], |bounds| bounds.each_ref().map(|bound| bound.len() <= MAX_BOUND_BYTES))
    }

    /// Returns the minimum and the maximum, encoded as in the footer.
    pub fn encode_bounds(&self, primitive: &PrimitiveType) -> Option<[Vec<u8>; 2]> {
        let Some(width) = primitive.width else {
            let [min, max] = self.strings.as_ref()?;
            return Some([truncate_bound(min, false)?, truncate_bound(max, true)?]);
        };
        // Readers disagree on the meaning of bounds when a chunk contains NaN.
        if let Some((min, max)) = self.floats.filter(|_| !self.has_nan) {
            let bounds = [if min == 0.0 { -0.0 } else { min }, if max == 0.0 { 0.0 } else { max }];
            let stored = |bound: f64| {
                if width == 4 { (bound as f32).to_le_bytes().to_vec() } else { bound.to_le_bytes().to_vec() }
            };
            return Some(bounds.map(stored));
        }
        Some(<[i128; 2]>::from(self.numbers?).map(|bound| {
            if primitive.is_integer() {
                bound.to_le_bytes()[..width].to_vec()
            } else {
                bound.to_be_bytes()[16 - width..].to_vec()
            }
        }))
    }
}

/// Truncates `text` to valid UTF-8 of the maximum length: an upper bound if `is_upper`, and otherwise a lower bound.
fn truncate_bound(text: &[u8], is_upper: bool) -> Option<Vec<u8>> {
    if text.len() <= MAX_BOUND_BYTES {
        return Some(text.to_vec());
    }
    let mut start = text[..MAX_BOUND_BYTES].utf8_chunks().next()?.valid().to_owned();
    if is_upper {
        let last = start.pop()?;
        start.push((last..=char::MAX).nth(1)?);
    }
    Some(start.into_bytes())
}
