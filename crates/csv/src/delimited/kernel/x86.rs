//! The AVX2 and AVX-512 kernels. A value of either type proves that the processor has its instructions.
#![allow(unsafe_code, reason = "vector instructions that are chosen at run time cannot be called from safe code")]

use std::arch::x86_64::*;

use crate::delimited::file_syntax::FileSyntax;
use crate::delimited::index::{IndexSummary, StructuralIndex};
use crate::delimited::vector::{BLOCK_BYTES, RareBytes, Vector};

#[derive(Clone, Copy, Debug)]
pub(super) struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("pclmulqdq");
        has_all.then_some(Self(()))
    }

    pub fn build(self, index: &mut StructuralIndex, file_syntax: &FileSyntax, text: &[u8]) -> Option<IndexSummary> {
        #[target_feature(enable = "avx2,bmi1,popcnt,pclmulqdq")]
        fn build(
            vector: Avx2,
            index: &mut StructuralIndex,
            file_syntax: &FileSyntax,
            text: &[u8],
        ) -> Option<IndexSummary> {
            index.build(vector, file_syntax, text)
        }
        // SAFETY: `self` proves these features.
        unsafe { build(self, index, file_syntax, text) }
    }
}

/// For each byte value, the indexes of its set bits.
#[repr(align(32))]
struct BitIndexTable([[u32; 8]; 256]);

static BIT_INDEXES: BitIndexTable = {
    let (mut table, mut byte) = ([[0; 8]; 256], 0);
    while byte < 256 {
        let (mut rest, mut count) = (byte as u32, 0);
        while rest != 0 {
            table[byte][count] = rest.trailing_zeros();
            (rest, count) = (rest & (rest - 1), count + 1);
        }
        byte += 1;
    }
    BitIndexTable(table)
};

impl Vector for Avx2 {
    type Block = [__m256i; 2];

    #[inline(always)]
    fn load(self, bytes: &[u8; BLOCK_BYTES]) -> Self::Block {
        // SAFETY: `self` proves AVX2, and the two unaligned loads cover exactly the 64 bytes.
        unsafe { [_mm256_loadu_si256(bytes.as_ptr().cast()), _mm256_loadu_si256(bytes[32..].as_ptr().cast())] }
    }

    #[inline(always)]
    fn match_byte(self, [low, high]: Self::Block, byte: u8) -> u64 {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let expected = _mm256_set1_epi8(byte as i8);
            let low = _mm256_movemask_epi8(_mm256_cmpeq_epi8(low, expected)) as u32;
            let high = _mm256_movemask_epi8(_mm256_cmpeq_epi8(high, expected)) as u32;
            u64::from(high) << 32 | u64::from(low)
        }
    }

    #[inline(always)]
    fn track_rare_bytes(self, [low, high]: Self::Block, special_bytes: &[u8], seen: &mut RareBytes<Self::Block>) {
        let [all_bytes, all_matches] = &mut seen.accumulator;
        // SAFETY: `self` proves AVX2.
        unsafe {
            *all_bytes = _mm256_or_si256(*all_bytes, _mm256_or_si256(low, high));
            for byte in special_bytes {
                let expected = _mm256_set1_epi8(*byte as i8);
                let matches = _mm256_or_si256(_mm256_cmpeq_epi8(low, expected), _mm256_cmpeq_epi8(high, expected));
                *all_matches = _mm256_or_si256(*all_matches, matches);
            }
        }
    }

    #[inline(always)]
    fn finish_rare_bytes(self, seen: &mut RareBytes<Self::Block>) {
        let [all_bytes, all_matches] = seen.accumulator;
        seen.non_ascii = self.non_ascii([all_bytes; 2]);
        // A byte that compared equal has its high bit set.
        seen.special = self.non_ascii([all_matches; 2]);
    }

    #[inline(always)]
    fn non_ascii(self, [low, high]: Self::Block) -> u64 {
        // SAFETY: `self` proves AVX2.
        u64::from(unsafe { _mm256_movemask_epi8(_mm256_or_si256(low, high)) } as u32)
    }

    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        // SAFETY: `self` proves PCLMULQDQ.
        unsafe {
            _mm_cvtsi128_si64(_mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(mask as i64), _mm_set1_epi8(-1))) as u64
        }
    }

    /// A table lookup for each byte of `mask` has no branch, and no dependency from one bit to the next.
    #[inline(always)]
    fn write_offsets(self, mask: u64, base: u32, out: &mut [u32; BLOCK_BYTES]) {
        // SAFETY: `self` proves AVX2. At most 56 bits come before a byte, so each store of 8 numbers is within `out`.
        unsafe {
            let (mut base, mut next) = (_mm256_set1_epi32(base as i32), out.as_mut_ptr());
            for byte in mask.to_le_bytes() {
                let offsets = _mm256_loadu_si256(BIT_INDEXES.0[usize::from(byte)].as_ptr().cast());
                _mm256_storeu_si256(next.cast(), _mm256_add_epi32(base, offsets));
                base = _mm256_add_epi32(base, _mm256_set1_epi32(8));
                next = next.add(byte.count_ones() as usize);
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Avx512(Avx2);

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let has_all = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().filter(|_| has_all).map(Self)
    }

    pub fn build(self, index: &mut StructuralIndex, file_syntax: &FileSyntax, text: &[u8]) -> Option<IndexSummary> {
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,bmi1,popcnt,pclmulqdq")]
        fn build(
            vector: Avx512,
            index: &mut StructuralIndex,
            file_syntax: &FileSyntax,
            text: &[u8],
        ) -> Option<IndexSummary> {
            index.build(vector, file_syntax, text)
        }
        // SAFETY: `self` proves these features.
        unsafe { build(self, index, file_syntax, text) }
    }
}

const BYTE_INDEXES: [u8; BLOCK_BYTES] = {
    let (mut offsets, mut position) = ([0; BLOCK_BYTES], 0);
    while position < BLOCK_BYTES {
        offsets[position] = position as u8;
        position += 1;
    }
    offsets
};

impl Vector for Avx512 {
    type Block = __m512i;

    #[inline(always)]
    fn load(self, bytes: &[u8; BLOCK_BYTES]) -> __m512i {
        // SAFETY: `self` proves AVX-512, and the unaligned load covers exactly the 64 bytes.
        unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) }
    }

    #[inline(always)]
    fn match_byte(self, block: __m512i, byte: u8) -> u64 {
        // SAFETY: `self` proves AVX-512 BW.
        unsafe { _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(byte as i8)) }
    }

    #[inline(always)]
    fn non_ascii(self, block: __m512i) -> u64 {
        // SAFETY: `self` proves AVX-512 BW.
        unsafe { _mm512_movepi8_mask(block) }
    }

    #[inline(always)]
    fn prefix_xor(self, mask: u64) -> u64 {
        self.0.prefix_xor(mask)
    }

    #[inline(always)]
    fn write_offsets(self, mask: u64, base: u32, out: &mut [u32; BLOCK_BYTES]) {
        // SAFETY: `self` proves AVX-512 VBMI2, and each unaligned store covers exactly one group of 16 numbers.
        unsafe {
            let mut offsets = _mm512_maskz_compress_epi8(mask, self.load(&BYTE_INDEXES));
            for (block_index, group) in out.as_chunks_mut::<16>().0.iter_mut().enumerate() {
                let wide = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(offsets));
                _mm512_storeu_si512(group.as_mut_ptr().cast(), _mm512_add_epi32(wide, _mm512_set1_epi32(base as i32)));
                if mask.count_ones() as usize <= 16 * (block_index + 1) {
                    break;
                }
                offsets = _mm512_alignr_epi32::<4>(offsets, offsets);
            }
        }
    }
}
