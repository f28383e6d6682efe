//! Multi-member gzip decoder. It accepts the trailing zero padding that block devices and archivers add.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

pub(super) struct GzipReader<R> {
    /// The decoder of the current member, or `None` after the last.
    decoder: Option<GzDecoder<R>>,
}

impl<R: BufRead> GzipReader<R> {
    pub(super) fn new(input: R) -> Self {
        Self { decoder: Some(GzDecoder::new(input)) }
    }
}

impl<R: BufRead> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let byte_count = decoder.read(buffer)?;
            if byte_count > 0 || buffer.is_empty() {
                return Ok(byte_count);
            }
            let has_next_member = find_next_member(decoder.get_mut())?;
            let input = self.decoder.take().map(GzDecoder::into_inner);
            self.decoder = input.filter(|_| has_next_member).map(GzDecoder::new);
        }
        Ok(0)
    }
}

/// Returns whether another member follows. Zero padding before more data is an error: it indicates lost members.
fn find_next_member(input: &mut impl BufRead) -> io::Result<bool> {
    if input.fill_buf()?.first().is_some_and(|byte| *byte != 0) {
        return Ok(true);
    }
    loop {
        let padding = input.fill_buf()?;
        if padding.iter().any(|byte| *byte != 0) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "zero padding between two members"));
        }
        let byte_count @ 1.. = padding.len() else { return Ok(false) };
        input.consume(byte_count);
    }
}
