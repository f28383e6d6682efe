//! Multi-frame zstd decoder that reserves each frame's window before the library allocates it.

use std::io::{self, BufRead, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use spilljoin_common::{KIB, Reservation};
use zstd::stream::raw::{DParameter, Decoder, Operation};

/// Decoder memory excluding the window: three blocks and the entropy tables.
const DECODER_BYTES: usize = 576 * KIB;
const MAX_HEADER_BYTES: usize = 18;

pub(super) struct ZstdReader<R> {
    input: R,
    decoder: Decoder<'static>,
    /// Input that was read ahead to parse a frame header.
    read_ahead: Vec<u8>,
    is_in_frame: bool,
    reserved_bytes: usize,
    extra_reservation: Reservation,
    max_frame_bytes: Arc<AtomicUsize>,
}

impl<R: BufRead> ZstdReader<R> {
    /// Memory that a frame needs beyond `reserved_bytes` is added to `extra_reservation`.
    pub(super) fn new(
        input: R,
        reserved_bytes: usize,
        extra_reservation: Reservation,
        max_frame_bytes: Arc<AtomicUsize>,
    ) -> io::Result<Self> {
        let mut decoder = Decoder::new()?;
        // The memory pool, not the decoder, limits the window size.
        decoder.set_parameter(DParameter::WindowLogMax(31))?;
        Ok(Self {
            input,
            decoder,
            read_ahead: Vec::new(),
            is_in_frame: false,
            reserved_bytes,
            extra_reservation,
            max_frame_bytes,
        })
    }

    /// Reserves memory for the next frame. Returns false at the end of the input.
    fn begin_frame(&mut self) -> io::Result<bool> {
        self.input
            .by_ref()
            .take((MAX_HEADER_BYTES - self.read_ahead.len()) as u64)
            .read_to_end(&mut self.read_ahead)?;
        let frame_bytes = parse_window_size(&self.read_ahead).unwrap_or(0).min(1 << 48) as usize + DECODER_BYTES;
        self.extra_reservation.grow_to(frame_bytes.saturating_sub(self.reserved_bytes), "its zstd window")?;
        self.max_frame_bytes.fetch_max(frame_bytes, Relaxed);
        self.is_in_frame = !self.read_ahead.is_empty();
        Ok(self.is_in_frame)
    }
}

impl<R: BufRead> Read for ZstdReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && (self.is_in_frame || self.begin_frame()?) {
            let input = if self.read_ahead.is_empty() { self.input.fill_buf()? } else { &self.read_ahead };
            let is_input_empty = input.is_empty();
            // The decoder stops at the end of a frame, and then reports no remaining input.
            let status = self.decoder.run_on_buffers(input, buffer)?;
            self.is_in_frame = status.remaining != 0;
            if self.read_ahead.is_empty() {
                self.input.consume(status.bytes_read);
            } else {
                self.read_ahead.drain(..status.bytes_read);
            }
            if status.bytes_written > 0 {
                return Ok(status.bytes_written);
            }
            if is_input_empty && self.is_in_frame {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(0)
    }
}

/// Returns the window size in a frame `header` (RFC 8878, 3.1.1.1); `None` for a skippable or malformed frame.
fn parse_window_size(header: &[u8]) -> Option<u64> {
    let (descriptor, mut rest) = header.strip_prefix(&[0x28, 0xb5, 0x2f, 0xfd])?.split_first()?;
    let is_single_segment = descriptor & 0x20 != 0;
    let mut window = u64::MAX;
    if !is_single_segment {
        let byte = u64::from(*rest.split_off_first()?);
        window = (8 + (byte & 7)) << (7 + (byte >> 3));
    }
    let dictionary_len = [0, 1, 2, 4][usize::from(descriptor & 3)];
    let size_len = [usize::from(is_single_segment), 2, 4, 8][usize::from(descriptor >> 6)];
    let size = rest.get(dictionary_len..dictionary_len + size_len)?;
    let content = size.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    Some(match size_len {
        0 => window,
        2 => window.min(content + 256),
        _ => window.min(content),
    })
}
