//! The SIMD operations on a 64-byte block that each kernel implements.

pub(super) const BLOCK_BYTES: usize = 64;

/// Records whether a text has bytes that need a second pass. Each mask is zero if it has none.
pub(super) struct RareBytes<Block> {
    pub non_ascii: u64,
    pub special: u64,
    /// For a kernel that accumulates in vector registers, which saves extracting masks from every block.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only the AVX2 kernel does"))]
    pub accumulator: Block,
}

impl<Block> RareBytes<Block> {
    #[inline(always)]
    pub fn new(vector: impl Vector<Block = Block>) -> Self {
        Self { non_ascii: 0, special: 0, accumulator: vector.load(&[0; BLOCK_BYTES]) }
    }
}

/// Operations on a 64-byte block. Bit `n` of a mask corresponds to byte `n`.
pub(super) trait Vector: Copy {
    type Block: Copy;

    fn load(self, bytes: &[u8; BLOCK_BYTES]) -> Self::Block;

    fn match_byte(self, block: Self::Block, byte: u8) -> u64;

    /// Returns nonzero if any byte is not ASCII.
    fn non_ascii(self, block: Self::Block) -> u64;

    /// Adds to `seen` the bytes of `block` that are not ASCII, and those that are among `special_bytes`.
    #[inline(always)]
    fn track_rare_bytes(self, block: Self::Block, special_bytes: &[u8], seen: &mut RareBytes<Self::Block>) {
        seen.non_ascii |= self.non_ascii(block);
        for byte in special_bytes {
            seen.special |= self.match_byte(block, *byte);
        }
    }

    /// Completes the masks of `seen`, after the last block.
    #[inline(always)]
    fn finish_rare_bytes(self, _seen: &mut RareBytes<Self::Block>) {}

    /// Returns the mask in which each bit is the XOR of that bit of `mask` and all lower bits.
    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        [1, 2, 4, 8, 16, 32].iter().fold(mask, |mask, shift| mask ^ mask << shift)
    }

    /// Writes `base` plus the index of each set bit of `mask` to `out`. The remaining elements are unspecified.
    #[inline(always)]
    fn write_offsets(self, mut mask: u64, base: u32, out: &mut [u32; BLOCK_BYTES]) {
        // Writing extra elements is cheaper than a branch on the exact count.
        let (first, rest) = out.split_at_mut(12);
        let mut write = |offsets: &mut [u32]| {
            for position in offsets {
                *position = base + mask.trailing_zeros();
                mask &= mask.wrapping_sub(1);
            }
            mask == 0
        };
        if !write(first) {
            rest.as_chunks_mut::<4>().0.iter_mut().any(|offsets| write(offsets));
        }
    }
}
