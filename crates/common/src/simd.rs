//! Runtime CPU dispatch: a kernel is compiled for the baseline target and for AVX2.
#![allow(unsafe_code, reason = "instructions that are chosen at run time cannot be called from safe code")]

/// Runs `kernel`, with AVX2 enabled if the CPU supports it. Only inlined code is affected, so `kernel` needs
/// `#[inline(always)]`.
#[inline(always)]
pub fn dispatch_simd<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn run_with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: the processor has these features.
        return unsafe { run_with_avx2(kernel) };
    }
    kernel()
}

/// Returns the number whose decimal digits are the bytes of `digits`, with the last digit in the lowest byte.
#[inline(always)]
pub fn combine_digits(digits: u64) -> u64 {
    let pairs = (digits & 0x00ff_00ff_00ff_00ff) + (digits >> 8 & 0x00ff_00ff_00ff_00ff) * 10;
    let fours = (pairs & 0x0000_ffff_0000_ffff) + (pairs >> 16 & 0x0000_ffff_0000_ffff) * 100;
    (fours & 0xffff_ffff) + (fours >> 32) * 10_000
}
