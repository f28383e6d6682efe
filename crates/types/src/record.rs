//! The engine's row format. A record is a key followed by opaque payload fields.
//!
//! ```text
//! record = 0 field(key) field(payload)...
//!        | offset:u8 length:u8 field(payload)...       the key is `length` bytes at `offset`, inside a payload field
//!        | 1 offset:u32 length:u32 field(payload)...   the same for a long key
//! field  = length:u8 bytes | 0xFF length:u32 bytes
//! ```
//! A record stores neither its length nor its field count: its container and the plan have those.

use std::hint::cold_path;

use spilljoin_common::append_slices;

/// The first byte of a length prefix that continues with a `u32`.
const LONG_LENGTH_MARKER: u8 = u8::MAX;
/// The first byte of a record whose embedded key has a `u32` offset and length.
const LONG_KEY_MARKER: u8 = 1;
const LONG_KEY_HEADER_BYTES: usize = 9;
const LONG_PREFIX_BYTES: usize = 5;

/// Appends `bytes` with a length prefix.
#[inline(always)]
pub fn push_length_prefixed(bytes: &[u8], out: &mut Vec<u8>) {
    push_with_header([], bytes, out);
}

#[inline(always)]
fn push_with_header<const N: usize>(header: [u8; N], bytes: &[u8], out: &mut Vec<u8>) {
    #[cold]
    fn push_long(header: &[u8], bytes: &[u8], out: &mut Vec<u8>) {
        append_slices(out, [header, &[LONG_LENGTH_MARKER], &(bytes.len() as u32).to_le_bytes(), bytes]);
    }
    if bytes.len() < usize::from(LONG_LENGTH_MARKER) {
        append_slices(out, [&header, &[bytes.len() as u8], bytes]);
    } else {
        push_long(&header, bytes, out);
    }
}

/// Starts a length-prefixed field of unknown length. Append its bytes, then call [`end_length_prefixed`].
#[inline(always)]
pub fn begin_length_prefixed(out: &mut Vec<u8>) -> usize {
    out.push(0);
    out.len()
}

/// Writes the length of the field for which [`begin_length_prefixed`] returned `start`.
#[inline(always)]
pub fn end_length_prefixed(start: usize, out: &mut Vec<u8>) {
    let len = out.len() - start;
    out[start - 1] = len.min(LONG_LENGTH_MARKER.into()) as u8;
    if len >= usize::from(LONG_LENGTH_MARKER) {
        out.extend_from_slice(&[0; 4]);
        out.copy_within(start..start + len, start + 4);
        out[start..start + 4].copy_from_slice(&(len as u32).to_le_bytes());
    }
}

/// Splits `bytes` into the content of the first length-prefixed field and the rest.
#[inline(always)]
pub fn split_length_prefixed(bytes: &[u8]) -> (&[u8], &[u8]) {
    if let [len, rest @ ..] = bytes
        && *len != LONG_LENGTH_MARKER
    {
        return rest.split_at(usize::from(*len));
    }
    cold_path();
    match bytes {
        [_, a, b, c, d, rest @ ..] => rest.split_at(u32::from_le_bytes([*a, *b, *c, *d]) as usize),
        _ => (&[], &[]),
    }
}

/// The bytes of one record.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a>(pub &'a [u8]);

impl<'a> Record<'a> {
    /// Starts a record with `key`. Append the payload fields with [`push_length_prefixed`].
    #[inline(always)]
    pub fn begin(key: &[u8], out: &mut Vec<u8>) {
        push_with_header([0], key, out);
    }

    /// Starts a record whose key is not encoded yet. Append the key, then call [`end_length_prefixed`].
    #[inline(always)]
    pub fn begin_key(out: &mut Vec<u8>) -> usize {
        out.push(0);
        begin_length_prefixed(out)
    }

    /// Starts a record with `key` and its first `payload` field. If `key` is a subslice of `payload`, it is stored
    /// once.
    #[inline(always)]
    pub fn begin_with_payload(key: &[u8], payload: &[u8], out: &mut Vec<u8>) {
        if let Some(offset) = find_subslice_offset(payload, key) {
            return Self::begin_with_embedded_key(payload, offset, key.len(), out);
        }
        Self::begin(key, out);
        push_length_prefixed(payload, out);
    }

    /// Returns the header that turns a payload of `len` bytes into a record, if the payload is short and `key` is a
    /// subslice of `payload_start`, its leading bytes.
    #[inline(always)]
    pub fn get_embedded_key_header(key: &[u8], payload_start: &[u8], len: usize) -> Option<[u8; 3]> {
        let offset = find_subslice_offset(payload_start, key).filter(|_| 3 + len < usize::from(LONG_LENGTH_MARKER))?;
        Some([3 + offset as u8, key.len() as u8, len as u8])
    }

    /// Returns the headers that precede `key` and `payload` in a record, if both are short.
    #[inline(always)]
    pub fn get_separate_key_headers(key: &[u8], payload: &[u8]) -> Option<([u8; 2], [u8; 1])> {
        (3 + key.len() + payload.len() < usize::from(LONG_LENGTH_MARKER))
            .then_some(([0, key.len() as u8], [payload.len() as u8]))
    }

    #[inline(always)]
    fn begin_with_embedded_key(payload: &[u8], offset: usize, len: usize, out: &mut Vec<u8>) {
        let header_len = if payload.len() < usize::from(LONG_LENGTH_MARKER) { 3 } else { 7 };
        match (u8::try_from(header_len + offset), u8::try_from(len)) {
            (Ok(offset), Ok(len)) => push_with_header([offset, len], payload, out),
            (_, Ok(_)) => {
                Self::begin(&payload[offset..offset + len], out);
                push_length_prefixed(payload, out);
            }
            // A payload that contains a long key is long too, so it has a long length prefix.
            _ => {
                append_slices(
                    out,
                    [
                        &[LONG_KEY_MARKER],
                        &((LONG_KEY_HEADER_BYTES + LONG_PREFIX_BYTES + offset) as u32).to_le_bytes(),
                        &(len as u32).to_le_bytes(),
                    ],
                );
                push_length_prefixed(payload, out);
            }
        }
    }

    /// Returns the key.
    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        match *self.0 {
            [offset @ 2..=u8::MAX, len, ..] => &self.0[usize::from(offset)..usize::from(offset) + usize::from(len)],
            [0, ref rest @ ..] => split_length_prefixed(rest).0,
            [LONG_KEY_MARKER, a, b, c, d, e, f, g, h, ..] => {
                cold_path();
                &self.0[u32::from_le_bytes([a, b, c, d]) as usize..][..u32::from_le_bytes([e, f, g, h]) as usize]
            }
            _ => &[],
        }
    }

    /// Returns the payload fields in order.
    #[inline(always)]
    pub fn payload_fields(self) -> LengthPrefixedIter<'a> {
        LengthPrefixedIter(match self.0 {
            [2..=u8::MAX, _, rest @ ..] => rest,
            [0, rest @ ..] => split_length_prefixed(rest).1,
            _ => {
                cold_path();
                &self.0[LONG_KEY_HEADER_BYTES..]
            }
        })
    }

    /// Returns the payload field at `index`.
    #[inline(always)]
    pub fn payload_field(self, index: usize) -> &'a [u8] {
        let mut rest = self.payload_fields().0;
        for _ in 0..index {
            rest = split_length_prefixed(rest).1;
        }
        split_length_prefixed(rest).0
    }
}

/// Returns the offset of `inner` in `outer`, if it is a subslice by address.
#[inline(always)]
fn find_subslice_offset(outer: &[u8], inner: &[u8]) -> Option<usize> {
    let offset = inner.as_ptr().addr().wrapping_sub(outer.as_ptr().addr());
    (offset.saturating_add(inner.len()) <= outer.len()).then_some(offset)
}

/// An iterator over concatenated length-prefixed fields.
#[derive(Clone, Debug)]
pub struct LengthPrefixedIter<'a>(pub &'a [u8]);

impl<'a> Iterator for LengthPrefixedIter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.0.is_empty() {
            return None;
        }
        let (field, rest) = split_length_prefixed(self.0);
        self.0 = rest;
        Some(field)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_payloads_round_trip_at_every_length_boundary() {
        let text: Vec<u8> = (0..600).map(|index| index as u8).collect();
        for (payload_len, offset, len) in
            [(5, 1, 2), (254, 252, 2), (254, 253, 1), (255, 248, 7), (255, 249, 0), (600, 0, 256), (5, 4, 2), (5, 9, 1)]
        {
            let mut bytes = Vec::new();
            Record::begin_with_payload(&text[offset..offset + len], &text[..payload_len], &mut bytes);
            let header =
                Record::get_embedded_key_header(&text[offset..offset + len], &text[..payload_len], payload_len);
            assert!(header.is_none_or(|header| bytes == [&header, &text[..payload_len]].concat()));
            let (key, mut separate) = (text[offset..offset + len].to_vec(), Vec::new());
            Record::begin_with_payload(&key, &text[..payload_len], &mut separate);
            let headers = Record::get_separate_key_headers(&key, &text[..payload_len]);
            assert!(
                headers.is_none_or(
                    |(first, second)| separate == [&first, &key[..], &second, &text[..payload_len]].concat()
                )
            );
            let start = begin_length_prefixed(&mut bytes);
            bytes.extend_from_slice(&text[..payload_len]);
            end_length_prefixed(start, &mut bytes);
            assert_eq!(Record(&bytes).key(), &text[offset..offset + len]);
            assert_eq!(Record(&bytes).payload_fields().collect::<Vec<_>>(), [&text[..payload_len]; 2]);
            assert_eq!(Record(&bytes).payload_field(1), &text[..payload_len]);
        }
    }
}
