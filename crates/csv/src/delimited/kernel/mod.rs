//! Runtime selection of the SIMD kernel, and the portable fallback.

#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use super::file_syntax::FileSyntax;
use super::index::{IndexSummary, StructuralIndex};
use super::vector::{BLOCK_BYTES, Vector};

/// SWAR kernel: eight bytes at a time in general-purpose registers.
#[derive(Clone, Copy, Debug)]
struct Portable;

const LOW_BITS: u64 = u64::MAX / 255;
const HIGH_BITS: u64 = LOW_BITS << 7;

impl Vector for Portable {
    type Block = [u64; 8];

    #[inline(always)]
    fn load(self, bytes: &[u8; BLOCK_BYTES]) -> [u64; 8] {
        std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
    }

    #[inline(always)]
    fn match_byte(self, block: [u64; 8], byte: u8) -> u64 {
        block.iter().rev().fold(0, |mask, word| {
            let difference = word ^ (LOW_BITS * u64::from(byte));
            let zero_bytes = !(((difference & !HIGH_BITS) + !HIGH_BITS) | difference) & HIGH_BITS;
            // The product gathers the eight high bits in its top byte.
            mask << 8 | zero_bytes.wrapping_mul(0x0002_0408_1020_4081) >> 56
        })
    }

    #[inline(always)]
    fn non_ascii(self, block: [u64; 8]) -> u64 {
        block.iter().fold(0, |all, word| all | word) & HIGH_BITS
    }
}

/// An indexing kernel that this processor supports.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(KernelType);

#[derive(Clone, Copy, Debug)]
enum KernelType {
    StateMachine,
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Kernel {
    /// Returns the supported kernels, slowest first. The first has no fast path, and is the reference for the others.
    pub fn available() -> Vec<Self> {
        let kernel_types = [
            Some(KernelType::StateMachine),
            Some(KernelType::Portable),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(KernelType::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(KernelType::Avx512),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(KernelType::Neon),
        ];
        kernel_types.into_iter().flatten().map(Self).collect()
    }

    /// Returns the fastest supported kernel.
    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self(KernelType::Portable))
    }

    /// Returns a short name for reports.
    pub fn name(self) -> &'static str {
        match self.0 {
            KernelType::StateMachine => "state-machine",
            KernelType::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            KernelType::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            KernelType::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            KernelType::Neon(_) => "neon",
        }
    }

    /// Runs [`StructuralIndex::build`] with this kernel's instructions.
    pub(super) fn build(
        self,
        index: &mut StructuralIndex,
        file_syntax: &FileSyntax,
        text: &[u8],
    ) -> Option<IndexSummary> {
        match self.0 {
            KernelType::StateMachine => None,
            KernelType::Portable => index.build(Portable, file_syntax, text),
            #[cfg(target_arch = "x86_64")]
            KernelType::Avx2(vector) => vector.build(index, file_syntax, text),
            #[cfg(target_arch = "x86_64")]
            KernelType::Avx512(vector) => vector.build(index, file_syntax, text),
            #[cfg(target_arch = "aarch64")]
            KernelType::Neon(vector) => index.build(vector, file_syntax, text),
        }
    }
}
