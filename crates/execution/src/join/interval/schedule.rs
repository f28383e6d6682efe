//! The order in which a sweep visits the blocks of the build side, and the passes that a probe row needs.

use spilljoin_sort::{Interval, IntervalBlocks};
use spilljoin_types::Record;

/// What a pass does with a probe row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// Finds its matches and emits them. The blocks go from the last to the first.
    Join,
    /// The nearest row in either direction may be in any block, so that join has three phases. The first searches after
    /// the row's value, from the first block to the last.
    SearchForward,
    /// The second searches before it.
    SearchBackward,
    /// The third emits the nearer of the two.
    EmitNearest,
}

impl Phase {
    pub fn emits_matches(self) -> bool {
        matches!(self, Self::Join | Self::EmitNearest)
    }
}

/// A probe row with its key and its bounds.
#[derive(Clone, Copy)]
pub(super) struct ProbeKey<'a> {
    pub hash: u64,
    pub key: &'a [u8],
    pub record: Record<'a>,
    pub interval: Interval<'a>,
}

#[derive(Clone, Copy)]
pub(super) struct Schedule<'a> {
    pub blocks: &'a IntervalBlocks<'a>,
    phases: &'static [Phase],
}

impl<'a> Schedule<'a> {
    pub fn new(blocks: &'a IntervalBlocks<'a>, is_nearest: bool) -> Self {
        let nearest_phases = &[Phase::SearchForward, Phase::SearchBackward, Phase::EmitNearest];
        Self { blocks, phases: if is_nearest { nearest_phases } else { &[Phase::Join] } }
    }

    pub fn get_pass_count(self) -> u32 {
        (self.phases.len() * self.blocks.len()) as u32
    }

    pub fn get_phase(self, pass: u32) -> Phase {
        self.phases[pass as usize / self.blocks.len()]
    }

    pub fn get_block(self, pass: u32) -> usize {
        self.orient_index(self.get_phase(pass), pass as usize % self.blocks.len())
    }

    /// Returns the pass of `phase` over `block`.
    #[inline(always)]
    pub fn get_pass(self, phase: Phase, block: usize) -> u32 {
        let phase_index = self.phases.iter().position(|other| *other == phase).unwrap_or(0);
        (phase_index * self.blocks.len() + self.orient_index(phase, block)) as u32
    }

    /// Converts between a block's index and its position in `phase`.
    #[inline(always)]
    fn orient_index(self, phase: Phase, index: usize) -> usize {
        if phase == Phase::SearchForward { index } else { self.blocks.len() - 1 - index }
    }

    /// Returns the first pass of `phase` in which `probe` may find a row.
    #[inline(always)]
    pub fn find_first_pass(self, phase: Phase, probe: ProbeKey<'_>) -> Option<u32> {
        let block = self.blocks.find_block(probe.hash, probe.key, probe.interval.end);
        match phase {
            Phase::SearchForward => Some(self.get_pass(phase, block.unwrap_or(0))),
            _ => self.find_open_pass(phase, block?, probe),
        }
    }

    /// Returns the next pass of `phase`, after that over `block`, in which `probe` may find a row.
    #[inline(always)]
    pub fn find_next_pass(self, phase: Phase, block: usize, probe: ProbeKey<'_>) -> Option<u32> {
        match phase {
            Phase::SearchForward => {
                self.blocks.starts_with_key(block + 1, probe.hash, probe.key).then(|| self.get_pass(phase, block + 1))
            }
            _ => self.find_open_pass(phase, block.checked_sub(1)?, probe),
        }
    }

    #[inline(always)]
    fn find_open_pass(self, phase: Phase, last_block: usize, probe: ProbeKey<'_>) -> Option<u32> {
        Some(self.get_pass(phase, self.blocks.find_open_block(last_block, probe.hash, probe.key, probe.interval)?))
    }

    /// Returns whether the build side is known to have the key of `probe`, without reading a block.
    pub fn has_boundary_key(self, ProbeKey { hash, key, interval, .. }: ProbeKey<'_>) -> bool {
        let block = self.blocks.find_block(hash, key, interval.end);
        block.is_some_and(|block| self.blocks.ends_with_key(block, hash, key))
            || self.blocks.starts_with_key(block.map_or(0, |block| block + 1), hash, key)
    }
}
