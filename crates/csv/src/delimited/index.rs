//! The fast path: a SIMD structural index of well-formed text, built 64 bytes at a time. Other text is declined.

use spilljoin_common::prefetch;
use spilljoin_types::NULL_MARKER;

use super::file_syntax::FileSyntax;
use super::tokenizer::{Tokenizer, is_line_break, skip_line_ending};
use super::vector::{BLOCK_BYTES, RareBytes, Vector};

/// Number of blocks that are classified before their offsets are written.
const STRIP_BLOCKS: usize = 16;
/// The hardware prefetcher stops at each page boundary.
const PREFETCH_DISTANCE: usize = 2048;

/// The offset arrays of a batch. `row_offsets` and `field_ends` keep their full length; `row_count` rows are valid.
pub(super) struct StructuralIndex {
    pub row_count: usize,
    pub row_offsets: Vec<u32>,
    /// Has one block of slack, which kernels may overwrite.
    pub field_ends: Vec<u32>,
    pub line_offsets: Vec<u32>,
    /// For each block, the mask of line endings inside quoted fields.
    pub quoted_breaks: Vec<u64>,
    /// Whether any text so far has had a carriage return. Until then, blocks are classified without a mask for it.
    pub has_seen_cr: bool,
}

/// Summary of the complete rows at the start of an indexed text.
pub(super) struct IndexSummary {
    pub consumed_bytes: usize,
    pub line_count: u64,
    /// False if the text cannot contain the null marker.
    pub has_backslash: bool,
}

/// The state carried from one block to the next, and the totals over all blocks.
#[derive(Default)]
struct BlockState {
    /// All ones inside a quoted field.
    in_quotes: u64,
    /// Each of these three is the last bit of the previous block's mask.
    after_cr: u64,
    after_special: u64,
    after_closing: u64,
    misplaced_quotes: u64,
    field_count: usize,
    row_count: usize,
}

impl BlockState {
    /// Returns the masks of field ends and of quoted line endings, among the `valid` bytes of `block`.
    #[inline(always)]
    fn classify_block<V: Vector, const HAS_CR: bool>(
        &mut self,
        vector: V,
        tokenizer: Tokenizer,
        block: V::Block,
        valid: u64,
    ) -> (u64, u64) {
        let has_quotes = if tokenizer.dialect.quote.is_some() { valid } else { 0 };
        let quotes = vector.match_byte(block, tokenizer.dialect.quote.unwrap_or(0)) & has_quotes;
        let delimiters = vector.match_byte(block, tokenizer.dialect.delimiter) & valid;
        let (cr, lf) = (if HAS_CR { vector.match_byte(block, b'\r') } else { 0 }, vector.match_byte(block, b'\n'));

        // Set from an opening quote up to, but not at, its closing one. A doubled quote closes and opens again.
        let quoted = vector.prefix_xor(quotes) ^ self.in_quotes;
        let (special, closing) = (quotes | delimiters | cr | lf, quotes & !quoted);
        self.misplaced_quotes |= quotes & quoted & !(special << 1 | self.after_special);
        self.misplaced_quotes |= (closing << 1 | self.after_closing) & !special;
        let breaks = cr | lf & !(cr << 1 | self.after_cr);
        self.in_quotes = ((quoted as i64) >> 63) as u64;
        (self.after_cr, self.after_special, self.after_closing) = (cr >> 63, special >> 63, closing >> 63);

        self.row_count += (breaks & !quoted).count_ones() as usize;
        ((delimiters | breaks) & !quoted, breaks & quoted)
    }

    /// Appends to `ends` the offsets of the set bits of `masks`, for consecutive blocks from the offset `base`.
    #[inline(always)]
    fn write_field_ends<V: Vector>(&mut self, vector: V, masks: &[u64], base: usize, ends: &mut [u32]) -> Option<()> {
        for (block_index, mask) in masks.iter().enumerate() {
            vector.write_offsets(
                *mask,
                (base + block_index * BLOCK_BYTES) as u32,
                ends.get_mut(self.field_count..)?.first_chunk_mut()?,
            );
            self.field_count += mask.count_ones() as usize;
        }
        Some(())
    }
}

impl StructuralIndex {
    /// Indexes `text`. Returns `None` unless it is valid UTF-8, properly quoted, and all data rows of the file's width.
    #[inline(always)]
    pub fn build<V: Vector>(&mut self, vector: V, file_syntax: &FileSyntax, text: &[u8]) -> Option<IndexSummary> {
        if !self.has_seen_cr {
            let indexed = self.build_for_endings::<V, false>(vector, file_syntax, text);
            if !self.has_seen_cr {
                return indexed;
            }
        }
        self.build_for_endings::<V, true>(vector, file_syntax, text)
    }

    /// Unless `HAS_CR`, declines text with a carriage return and sets `has_seen_cr`.
    #[inline(always)]
    fn build_for_endings<V: Vector, const HAS_CR: bool>(
        &mut self,
        vector: V,
        file_syntax: &FileSyntax,
        text: &[u8],
    ) -> Option<IndexSummary> {
        let (tokenizer, field_count) = (file_syntax.tokenizer, file_syntax.field_count);
        let special_bytes: &[u8] = if HAS_CR { &[NULL_MARKER[0]] } else { &[NULL_MARKER[0], b'\r'] };
        let (blocks, tail) = text.as_chunks::<BLOCK_BYTES>();
        if self.quoted_breaks.len() <= blocks.len() {
            self.quoted_breaks = vec![0; blocks.len() + 1];
        }
        let (last_breaks, quoted_breaks) = self.quoted_breaks[..=blocks.len()].split_last_mut()?;
        let ends = &mut self.field_ends[..];
        let mut block_state = BlockState { after_special: 1, ..BlockState::default() };
        let mut rare_bytes = RareBytes::new(vector);
        // Two short loops keep more blocks in flight than one long one, and all their values in registers.
        let mut masks = [0; STRIP_BLOCKS];
        for (block_index, (strip, breaks)) in
            blocks.chunks(STRIP_BLOCKS).zip(quoted_breaks.chunks_mut(STRIP_BLOCKS)).enumerate()
        {
            for index in 0..strip.len().min(breaks.len()).min(STRIP_BLOCKS) {
                prefetch(&strip[index], PREFETCH_DISTANCE);
                let block = vector.load(&strip[index]);
                vector.track_rare_bytes(block, special_bytes, &mut rare_bytes);
                (masks[index], breaks[index]) =
                    block_state.classify_block::<V, HAS_CR>(vector, tokenizer, block, u64::MAX);
            }
            block_state.write_field_ends(
                vector,
                &masks[..strip.len()],
                block_index * STRIP_BLOCKS * BLOCK_BYTES,
                ends,
            )?;
        }
        let mut last = [0; BLOCK_BYTES];
        last[..tail.len()].copy_from_slice(tail);
        let last = vector.load(&last);
        vector.track_rare_bytes(last, special_bytes, &mut rare_bytes);
        vector.finish_rare_bytes(&mut rare_bytes);
        (masks[0], *last_breaks) =
            block_state.classify_block::<V, HAS_CR>(vector, tokenizer, last, (1 << tail.len()) - 1);
        block_state.write_field_ends(vector, &masks[..1], blocks.len() * BLOCK_BYTES, ends)?;
        if !HAS_CR && rare_bytes.special != 0 && memchr::memchr(b'\r', text).is_some() {
            self.has_seen_cr = true;
            return None;
        }
        if block_state.misplaced_quotes != 0 || block_state.field_count < block_state.row_count * field_count {
            return None;
        }
        self.row_count = block_state.row_count;
        let consumed_bytes = self.fill_row_offsets(file_syntax, text)?;
        if rare_bytes.non_ascii != 0 {
            simdutf8::basic::from_utf8(&text[..consumed_bytes]).ok()?;
        }
        self.line_offsets.clear();
        let any_quoted_breaks = self.quoted_breaks[..=blocks.len()].iter().fold(0, |any, breaks| any | breaks);
        let lines = if any_quoted_breaks == 0 { self.row_count as u32 } else { self.fill_line_offsets(consumed_bytes) };
        Some(IndexSummary { consumed_bytes, line_count: lines.into(), has_backslash: rare_bytes.special != 0 })
    }

    /// Fills `row_offsets`, and returns the end of the last row. Exactly `row_count` field ends are line endings, so if
    /// every `field_count`th is one, every row has `field_count` fields.
    #[inline(always)]
    fn fill_row_offsets(&mut self, file_syntax: &FileSyntax, text: &[u8]) -> Option<usize> {
        let (mut next, prefilter) = (0, file_syntax.create_prefilter());
        for (start, ends) in self
            .row_offsets
            .get_mut(..self.row_count)?
            .iter_mut()
            .zip(self.field_ends.chunks_exact(file_syntax.field_count))
        {
            let (first, end) = (*text.get(next)?, *ends.last()? as usize);
            if !is_line_break(*text.get(end)?) {
                return None;
            }
            if prefilter.passes(first, end.wrapping_sub(next))
                && (file_syntax.tokenizer.find_empty_row_end(text, next).is_some()
                    || file_syntax.is_header_row(text.get(next..end)?))
            {
                return None;
            }
            *start = next as u32;
            next = skip_line_ending(text, end);
        }
        Some(next)
    }

    /// Fills `line_offsets`, and returns the number of lines before the offset `consumed_bytes`.
    #[inline(always)]
    fn fill_line_offsets(&mut self, consumed_bytes: usize) -> u32 {
        let (mut block, mut earlier_breaks) = (0, 0);
        let mut breaks_before = |position: usize| {
            while block < position / BLOCK_BYTES {
                earlier_breaks += self.quoted_breaks[block].count_ones();
                block += 1;
            }
            earlier_breaks + (self.quoted_breaks[block] & ((1 << (position % BLOCK_BYTES)) - 1)).count_ones()
        };
        for (row, start) in self.row_offsets[..self.row_count].iter().enumerate() {
            self.line_offsets.push(row as u32 + breaks_before(*start as usize));
        }
        self.row_count as u32 + breaks_before(consumed_bytes)
    }
}
