//! The Snappy decoder agrees with the `snap` crate on any elements, and compressed blocks round-trip.
//!
//! The first byte is the number of repetitions of the rest, so that short inputs reach the vector loop.
#![no_main]

use spilljoin_snappy::{Compressor, MAX_BLOCK_BYTES, decompress};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((repetition_count, elements)) = input.split_first() else { return };
    let bytes = elements.repeat(usize::from(repetition_count % 16) + 1);

    // An output of the wrong length would fail almost every stream, so the length comes from the decoder's error.
    let mut len = MAX_BLOCK_BYTES * 4;
    let mut expected = vec![0; len];
    let result = snap::raw::Decoder::new().decompress(&build_stream(len, &bytes), &mut expected);
    if let Err(snap::Error::HeaderMismatch { got_len, .. }) = result {
        len = got_len as usize;
    }
    let (stream, mut actual) = (build_stream(len, &bytes), vec![0; len]);
    let is_valid = snap::raw::Decoder::new().decompress(&stream, &mut expected).is_ok();
    assert_eq!(decompress(&stream, &mut actual).is_ok(), is_valid);
    assert!(!is_valid || actual == expected[..len]);
    assert!(decompress(&build_stream(len / 2, &bytes), &mut actual[..len / 2]).is_err() || len == 0 || !is_valid);

    // Each byte becomes the difference between two integers.
    let integers = bytes.iter().scan(0_u64, |sum, byte| {
        *sum = sum.wrapping_add(u64::from(*byte).pow(u32::from(repetition_count / 64) + 1));
        Some(sum.to_le_bytes())
    });
    let block: Vec<u8> = integers.flatten().take(MAX_BLOCK_BYTES).collect();
    let mut stream = build_stream(block.len(), &[]);
    Compressor::default().compress_block(&block, Some(8), &mut stream);
    assert!(snap::raw::Decoder::new().decompress_vec(&stream).unwrap() == block);
});

/// Returns `elements` after `len` as a varint of three bytes.
fn build_stream(len: usize, elements: &[u8]) -> Vec<u8> {
    [&[len as u8 | 0x80, (len >> 7) as u8 | 0x80, (len >> 14) as u8], elements].concat()
}
