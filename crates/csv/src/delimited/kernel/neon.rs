//! The NEON kernel. A value of its type proves that the processor has the instructions.
#![allow(unsafe_code, reason = "vector instructions that are chosen at run time cannot be called from safe code")]

use std::arch::aarch64::*;

use crate::delimited::vector::{BLOCK_BYTES, Vector};

#[derive(Clone, Copy, Debug)]
pub(super) struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        (cfg!(target_endian = "little") && std::arch::is_aarch64_feature_detected!("neon")).then_some(Self(()))
    }
}

impl Vector for Neon {
    /// Interleaved: lane `n` of part `k` is byte `4n + k`.
    type Block = uint8x16x4_t;

    #[inline(always)]
    fn load(self, bytes: &[u8; BLOCK_BYTES]) -> Self::Block {
        // SAFETY: `self` proves NEON, and the load covers exactly the 64 bytes.
        unsafe { vld4q_u8(bytes.as_ptr()) }
    }

    #[inline(always)]
    fn match_byte(self, block: Self::Block, byte: u8) -> u64 {
        // SAFETY: `self` proves NEON.
        unsafe {
            let expected = vdupq_n_u8(byte);
            // Shifts and inserts gather a lane's four results in both its nibbles; narrowing keeps one of each lane.
            let low = vsriq_n_u8::<1>(vceqq_u8(block.1, expected), vceqq_u8(block.0, expected));
            let high = vsriq_n_u8::<1>(vceqq_u8(block.3, expected), vceqq_u8(block.2, expected));
            let nibbles = vsriq_n_u8::<2>(high, low);
            let doubled = vsriq_n_u8::<4>(nibbles, nibbles);
            vget_lane_u64::<0>(vreinterpret_u64_u8(vshrn_n_u16::<4>(vreinterpretq_u16_u8(doubled))))
        }
    }

    #[inline(always)]
    fn non_ascii(self, block: Self::Block) -> u64 {
        // SAFETY: `self` proves NEON.
        u64::from(unsafe { vmaxvq_u8(vorrq_u8(vorrq_u8(block.0, block.1), vorrq_u8(block.2, block.3))) } >> 7)
    }
}
