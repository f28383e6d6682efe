//! Transcodes text from another encoding to UTF-8.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use spilljoin_common::KIB;

/// Replaces malformed input. It is never valid UTF-8, so the parser rejects it and reports the line.
const MALFORMED: u8 = 0xff;

pub(super) struct Transcoder<R> {
    input: BufReader<R>,
    /// `None` after the end of the input.
    decoder: Option<Decoder>,
    output: Vec<u8>,
    unread: Range<usize>,
}

impl<R: Read> Transcoder<R> {
    pub(super) fn new(input: R, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_without_bom_handling());
        Self { input: BufReader::with_capacity(16 * KIB, input), decoder, output: vec![0; 16 * KIB], unread: 0..0 }
    }
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let (true, Some(decoder)) = (self.unread.is_empty(), &mut self.decoder) {
            let input = self.input.fill_buf()?;
            let (is_last, capacity) = (input.is_empty(), self.output.len() - 1);
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(input, &mut self.output[..capacity], is_last);
            self.input.consume(read);
            self.output[written] = MALFORMED;
            self.unread = 0..written + usize::from(matches!(result, DecoderResult::Malformed(..)));
            if is_last && result == DecoderResult::InputEmpty {
                self.decoder = None;
            }
        }
        let len = (&self.output[self.unread.clone()]).read(buffer)?;
        self.unread.start += len;
        Ok(len)
    }
}
