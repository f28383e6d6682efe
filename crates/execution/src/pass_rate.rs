//! Measures a filter's pass rate, and bypasses the filter while that exceeds a maximum.

/// The number of rows over which a filter's pass rate is measured.
pub(crate) const TRIAL_ROW_COUNT: usize = 8192;
/// The number of rows for which a filter is bypassed after its pass rate exceeds the maximum.
pub(crate) const BYPASS_ROW_COUNT: usize = 32 * TRIAL_ROW_COUNT;

/// One thread's measurement of one filter.
pub(crate) struct PassRateTracker {
    max_passed_eighths: usize,
    tested_count: usize,
    passed_count: usize,
    remaining_bypass_count: usize,
    /// Whether the last complete trial had at most the maximum pass rate.
    pub is_selective: bool,
}

impl PassRateTracker {
    /// Creates the tracker of a filter that is bypassed while over `max_passed_eighths` / 8 of the rows pass it.
    pub fn new(max_passed_eighths: usize) -> Self {
        Self { max_passed_eighths, tested_count: 0, passed_count: 0, remaining_bypass_count: 0, is_selective: false }
    }

    /// Returns whether to apply the filter to the next `row_count` rows, or to bypass it.
    pub fn should_apply(&mut self, row_count: usize) -> bool {
        self.remaining_bypass_count = self.remaining_bypass_count.saturating_sub(row_count);
        self.remaining_bypass_count == 0
    }

    #[inline(always)]
    pub fn record_batch(&mut self, tested_count: usize, passed_count: usize) {
        self.tested_count += tested_count;
        self.passed_count += passed_count;
        if self.tested_count >= TRIAL_ROW_COUNT {
            self.is_selective = self.passed_count <= self.tested_count / 8 * self.max_passed_eighths;
            self.remaining_bypass_count = if self.is_selective { 0 } else { BYPASS_ROW_COUNT };
            (self.tested_count, self.passed_count) = (0, 0);
        }
    }
}
