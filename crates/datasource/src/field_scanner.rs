//! Finds the rows and fields of a batch that is already in an output's encoding.

use spilljoin_types::{BinaryRow, Dialect, Encoding};
use wide::u8x16;

const BLOCK_BYTES: usize = u64::BITS as usize;

/// A position in a batch of whole rows.
pub(crate) struct FieldScanner<'a> {
    rows: &'a [u8],
    encoding: Encoding,
    offset: usize,
    /// For delimited text, a bit for each separator or line feed from `offset` on in the block at `block_start`.
    terminator_mask: u64,
    block_start: usize,
}

impl<'a> FieldScanner<'a> {
    pub fn new(rows: &'a [u8], encoding: Encoding) -> Self {
        let mut scanner = Self { rows, encoding, offset: 0, terminator_mask: 0, block_start: 0 };
        if let Encoding::Delimited(dialect) = encoding {
            scanner.load_block(0, dialect);
        }
        scanner
    }

    /// Returns the offset of the next field.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline(always)]
    pub fn has_next_row(&self) -> bool {
        self.offset < self.rows.len()
    }

    /// Advances past `count` fields and their terminators.
    #[inline(always)]
    pub fn skip_fields(&mut self, count: usize) {
        match self.encoding {
            Encoding::Delimited(dialect) => (0..count).for_each(|_| self.skip_delimited_field(dialect)),
            Encoding::Binary => {
                let mut cells = BinaryRow(&self.rows[self.offset..]);
                for _ in 0..count {
                    cells.next();
                }
                self.offset = self.rows.len() - cells.0.len();
            }
        }
    }

    #[inline(always)]
    fn skip_delimited_field(&mut self, dialect: Dialect) {
        // A quote is an ordinary character anywhere else in a field.
        if let Some(quote) = dialect.quote.filter(|quote| self.rows.get(self.offset) == Some(quote)) {
            return self.skip_quoted_field(quote, dialect);
        }
        while self.terminator_mask == 0 {
            self.load_block(self.block_start + BLOCK_BYTES, dialect);
        }
        self.offset = self.block_start + self.terminator_mask.trailing_zeros() as usize + 1;
        self.terminator_mask &= self.terminator_mask - 1;
    }

    #[inline(never)]
    fn skip_quoted_field(&mut self, quote: u8, dialect: Dialect) {
        let mut end = self.offset;
        // A doubled quote closes one quoted part and opens the next.
        while self.rows.get(end) == Some(&quote) {
            end = memchr::memchr(quote, &self.rows[end + 1..]).map_or(self.rows.len(), |len| end + len + 2);
        }
        self.offset = end + 1;
        self.load_block(self.offset, dialect);
    }

    /// Sets the mask for the block at `start`. Bytes past the end of the batch count as line feeds.
    #[inline]
    fn load_block(&mut self, start: usize, dialect: Dialect) {
        let (rest, mut padded) = (self.rows.get(start..).unwrap_or_default(), [b'\n'; BLOCK_BYTES]);
        let block = rest.first_chunk().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        (self.block_start, self.terminator_mask) = (start, 0);
        for (index, lanes) in block.as_chunks().0.iter().enumerate() {
            let lanes = u8x16::from_array(*lanes);
            let matches = lanes.simd_eq(u8x16::splat(dialect.delimiter)) | lanes.simd_eq(u8x16::splat(b'\n'));
            self.terminator_mask |= u64::from(matches.to_bitmask()) << (16 * index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delimited_fields_end_at_unquoted_terminators_across_blocks() {
        for padding_len in 0..=2 * BLOCK_BYTES {
            let padding = format!("{},", "x".repeat(padding_len));
            let fields = [&*padding, "\"a,\"\"\n\",", ",", "5\" pipe\n", "\"\",", "\"\"\"\"\n", ",", "\n"];
            let rows = fields.concat();
            let mut scanner = FieldScanner::new(rows.as_bytes(), Encoding::Delimited(Dialect::CSV));
            for field in fields {
                let start = scanner.offset();
                scanner.skip_fields(1);
                assert_eq!(&rows[start..scanner.offset()], field);
            }
            assert!(!scanner.has_next_row());
        }
    }
}
