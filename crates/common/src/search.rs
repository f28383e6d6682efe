//! Byte search and comparison for short fields, where a library call or an auto-vectorized loop has too much overhead.

/// Returns whether `predicate`, which should be branch-free, is true for any byte of `text`.
#[inline(always)]
pub fn has_matching_byte(text: &[u8], predicate: impl Fn(u8) -> bool) -> bool {
    let has_match = |block: &[u8; 16]| block.iter().fold(false, |found, byte| found | predicate(*byte));
    // For fewer than 16 bytes, the overlapping head and tail of `text` fill one block.
    let block = match (text.first_chunk().zip(text.last_chunk()), text.first_chunk().zip(text.last_chunk())) {
        _ if let Some(last) = text.last_chunk() => return has_match(last) | text.as_chunks().0.iter().any(has_match),
        (Some((first, last)), _) => [u64::from_ne_bytes(*first), u64::from_ne_bytes(*last)],
        (_, Some((first, last))) => {
            [u64::from(u32::from_ne_bytes(*first)) << 32 | u64::from(u32::from_ne_bytes(*last)); 2]
        }
        _ => return text.iter().fold(false, |found, byte| found | predicate(*byte)),
    };
    has_match(&bytemuck::cast(block))
}

/// Compares `a` and `b`, without calling `memcmp` for lengths from 1 to 48, which cover most keys.
#[inline(always)]
pub fn are_bytes_equal(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            1..4 => [0, a.len() / 2, a.len() - 1]
                .into_iter()
                .fold(true, |is_equal, offset| is_equal & (a[offset] == b[offset])),
            4..=8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
            9..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
            17..=48 => [0, (a.len() - 16) / 2, a.len() - 16].into_iter().fold(true, |is_equal, offset| {
                is_equal & (a[offset..].first_chunk::<16>() == b[offset..].first_chunk())
            }),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn difference_is_found_at_every_position_and_length() {
        for len in 0..60 {
            assert!(
                are_bytes_equal(&vec![0; len], &vec![0; len]) && !are_bytes_equal(&vec![0; len], &vec![0; len + 1])
            );
            for position in 0..len {
                let text: Vec<u8> = (0..len).map(|index| u8::from(index == position)).collect();
                assert!(!are_bytes_equal(&text, &vec![0; len]), "{position} of {len}");
            }
        }
    }

    #[test]
    fn byte_is_found_at_every_position_and_length() {
        for len in 0..50 {
            assert!(!has_matching_byte(&vec![1; len], |byte| byte != 1));
            for position in 0..len {
                let text: Vec<u8> = (0..len).map(|index| u8::from(index == position)).collect();
                assert!(has_matching_byte(&text, |byte| byte == 1), "{position} of {len}");
            }
        }
    }
}
