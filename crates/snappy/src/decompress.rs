//! The decoder's entry point, which chooses between the scalar and the vector loop as it goes.

use std::fmt;

use crate::cursor::Cursor;

/// The input is not a Snappy stream whose uncompressed length is that of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidStream;

impl fmt::Display for InvalidStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("invalid Snappy stream")
    }
}

impl std::error::Error for InvalidStream {}

/// Decompresses the raw Snappy stream `input` into `output`, which must have exactly the uncompressed length.
///
/// After an error, the contents of `output` are unspecified.
pub fn decompress(input: &[u8], output: &mut [u8]) -> Result<(), InvalidStream> {
    decode_stream(input, output).ok_or(InvalidStream)
}

/// Decompresses the start of a stream, of which `input` may be only a prefix. Returns the length of the result, which
/// ends shortly before the first element that is incomplete or invalid, or that does not fit in `output`.
pub fn decompress_prefix(input: &[u8], output: &mut [u8]) -> usize {
    const STEP_ELEMENT_COUNT: usize = 16;
    let Some((mut cursor, _)) = Cursor::new(input, output) else { return 0 };
    while cursor.input_index < input.len() && cursor.decode_elements(STEP_ELEMENT_COUNT).is_some() {}
    cursor.output_index
}

fn decode_stream(input: &[u8], output: &mut [u8]) -> Option<()> {
    let (mut cursor, _) = Cursor::new(input, output).filter(|(cursor, len)| *len == cursor.output.len() as u64)?;
    #[cfg(target_arch = "x86_64")]
    crate::window::decode_windows(&mut cursor)?;
    cursor.decode_elements(usize::MAX)?;
    (cursor.output_index == cursor.output.len()).then_some(())
}
