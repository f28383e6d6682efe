//! Compares the decoder and the compressor with the `snap` crate.
#![cfg(test)]

use fastrand::Rng;
use spilljoin_snappy::{Compressor, MAX_BLOCK_BYTES, decompress};

fn encode_varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Asserts that both decoders reject `stream` or give the same `len` bytes, and returns whether it is valid.
fn assert_decoders_agree(stream: &[u8], len: usize) -> bool {
    let (mut expected, mut actual) = (vec![0; len], vec![0xAA; len]);
    let is_valid = snap::raw::Decoder::new().decompress(stream, &mut expected).is_ok_and(|written| written == len);
    assert_eq!(decompress(stream, &mut actual).is_ok(), is_valid);
    assert!(!is_valid || actual == expected);
    is_valid
}

/// Returns inputs of `len` bytes that resemble Parquet pages.
fn generate_pages(rng: &mut Rng, len: usize) -> Vec<Vec<u8>> {
    let mut generate_integers = |generate: &dyn Fn(&mut Rng, u64) -> u64| -> Vec<u8> {
        (0..).flat_map(|index| generate(rng, index).to_le_bytes()).take(len).collect()
    };
    let mut pages = vec![
        generate_integers(&|_, _| 0),
        generate_integers(&|_, index| index),
        generate_integers(&|_, index| index / 4),
        generate_integers(&|_, index| index % 1000 * 7919),
        generate_integers(&|rng, _| rng.u64(..)),
        generate_integers(&|rng, _| rng.i64(-99_999..999_999) as u64),
        generate_integers(&|rng, _| (f64::from(rng.u32(..1_000_000)) / 100.0).to_bits()),
        generate_integers(&|rng, index| (1 << 50) + index * 100_000 + rng.u64(..100_000)),
    ];
    pages.extend([8, 14, 16, 17, 18, 20, 24, 26, 32, 40].map(|bits| generate_integers(&|rng, _| rng.u64(..1 << bits))));
    for max_word_len in [8, 90] {
        let generate_word = |_| (0..rng.usize(1..max_word_len)).map(|_| rng.u8(b'a'..=b'z')).collect();
        let words: Vec<Vec<u8>> = (0..200).map(generate_word).collect();
        pages.push((0..).flat_map(|_| words[rng.usize(..words.len())].clone()).take(len).collect());
    }
    pages
}

/// Builds streams an element at a time, including encodings that no compressor chooses.
#[derive(Clone, Default)]
struct StreamBuilder {
    elements: Vec<u8>,
    len: usize,
}

impl StreamBuilder {
    fn push_literal(&mut self, rng: &mut Rng, len: usize, length_bytes: usize) {
        self.elements.push((if length_bytes == 0 { len - 1 } else { 59 + length_bytes } << 2) as u8);
        self.elements.extend(&(len - 1).to_le_bytes()[..length_bytes]);
        self.elements.extend((0..len).map(|_| rng.u8(..)));
        self.len += len;
    }

    fn push_copy(&mut self, offset: usize, len: usize, offset_bytes: usize) {
        self.elements.push(match offset_bytes {
            1 => 1 | (len - 4) << 2 | offset >> 8 << 5,
            2 => 2 | (len - 1) << 2,
            _ => 3 | (len - 1) << 2,
        } as u8);
        self.elements.extend(&offset.to_le_bytes()[..offset_bytes]);
        self.len += len;
    }

    /// Appends `element_count` elements that are short enough for the vector loop.
    fn push_short_elements(&mut self, rng: &mut Rng, element_count: usize) {
        for _ in 0..element_count {
            let len = rng.usize(4..8);
            if self.len == 0 || rng.bool() {
                self.push_literal(rng, len, 0);
            } else {
                self.push_copy(rng.usize(1..=self.len.min(2047)), len, rng.usize(1..=2));
            }
        }
    }

    fn assert_decoders_agree(&self) -> bool {
        assert_decoders_agree(&[&encode_varint(self.len), &self.elements[..]].concat(), self.len)
    }
}

#[test]
fn decoder_reads_streams_from_snap() {
    let mut rng = Rng::with_seed(1);
    for len in (0..150).chain([4096, 10_001, 200_000]) {
        for page in generate_pages(&mut rng, len) {
            assert!(assert_decoders_agree(&snap::raw::Encoder::new().compress_vec(&page).unwrap(), len));
        }
    }
}

#[test]
fn compressed_blocks_round_trip_and_are_nearly_as_small_as_from_snap() {
    let (mut rng, mut compressor) = (Rng::with_seed(2), Compressor::default());
    for len in [0, 1, 9, 128, 16_384, 20_003, MAX_BLOCK_BYTES, 150_001] {
        for (page_index, page) in generate_pages(&mut rng, len).into_iter().enumerate() {
            let snap_len = snap::raw::Encoder::new().compress_vec(&page).unwrap().len();
            for value_width in [None, Some(4), Some(8)] {
                let mut stream = encode_varint(len);
                page.chunks(MAX_BLOCK_BYTES)
                    .for_each(|block| compressor.compress_block(block, value_width, &mut stream));
                assert!(snap::raw::Decoder::new().decompress_vec(&stream).unwrap() == page);
                assert!(assert_decoders_agree(&stream, len));
                assert!(stream.len() * 10 <= snap_len * 11, "page {page_index}: {} and {snap_len} bytes", stream.len());
            }
        }
    }
}

#[test]
fn every_short_copy_matches_snap() {
    let mut rng = Rng::with_seed(3);
    // The copy is near the end of the output, inside the scalar loop, or inside a window.
    for (count_before, count_after) in [(12, 0), (12, 20), (40, 600)] {
        for (offset, len) in (0..=72).flat_map(|offset| (1..=64).map(move |len| (offset, len))) {
            for offset_bytes in [1, 2, 4].into_iter().filter(|bytes| *bytes > 1 || (4..12).contains(&len)) {
                let mut builder = StreamBuilder::default();
                builder.push_short_elements(&mut rng, count_before + offset % 2);
                let is_valid = (1..=builder.len).contains(&offset);
                builder.push_copy(offset, len, offset_bytes);
                builder.push_short_elements(&mut rng, count_after);
                assert_eq!(builder.assert_decoders_agree(), is_valid, "offset {offset}, length {len}");
            }
        }
    }
}

#[test]
fn every_short_literal_matches_snap() {
    let mut rng = Rng::with_seed(4);
    for (count_before, count_after) in (0..600).step_by(13).flat_map(|count| [(count, 2), (count, 600)]) {
        for len in 1..=70 {
            let mut builder = StreamBuilder::default();
            builder.push_short_elements(&mut rng, count_before);
            let length_bytes = if len <= 60 && rng.u8(..4) > 0 { 0 } else { rng.usize(1..=4) };
            builder.push_literal(&mut rng, len, length_bytes);
            builder.push_short_elements(&mut rng, count_after);
            assert!(builder.assert_decoders_agree(), "length {len}");
        }
    }
}

#[test]
fn truncated_and_mutated_streams_match_snap() {
    let mut rng = Rng::with_seed(5);
    for page in generate_pages(&mut rng, 12_000) {
        let stream = snap::raw::Encoder::new().compress_vec(&page).unwrap();
        for _ in 0..300 {
            assert!(!assert_decoders_agree(&stream[..rng.usize(..stream.len())], page.len()));
            let mut mutated = stream.clone();
            (0..rng.usize(1..4)).for_each(|_| mutated[rng.usize(..stream.len())] = rng.u8(..));
            assert_decoders_agree(&mutated, page.len());
            let len = rng.usize(..page.len());
            assert!(!assert_decoders_agree(&stream, len));
            let elements = &stream[encode_varint(page.len()).len()..];
            assert!(!assert_decoders_agree(&[&encode_varint(len), elements].concat(), len));
        }
    }
}

#[test]
fn invalid_lengths_are_rejected() {
    for stream in [&[][..], &[0x80], &[0x80; 12], &[0x80, 0x80, 0x80, 0x80, 0x10], &[0, 0xFC, 0xFF, 0xFF, 0xFF, 0xFF]] {
        assert!(decompress(stream, &mut []).is_err(), "{stream:?}");
    }
}
