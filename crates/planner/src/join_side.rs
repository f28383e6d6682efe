//! The two inputs of a join.

use std::fmt;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// The left or the right input of a join. It indexes `[T; 2]`, and serializes as that index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "usize", into = "usize")]
pub enum JoinSide {
    /// The first table, or the result of the previous join.
    Left,
    /// The table that the step names.
    #[default]
    Right,
}

impl JoinSide {
    /// Both sides, in index order.
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];

    /// Returns the other side.
    #[inline(always)]
    pub fn opposite(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }

    /// Returns `left` or `right`, which is also the side's qualifier in expressions.
    pub fn name(self) -> &'static str {
        ["left", "right"][self]
    }
}

impl From<usize> for JoinSide {
    #[inline(always)]
    fn from(index: usize) -> Self {
        if index == 0 { Self::Left } else { Self::Right }
    }
}

impl From<JoinSide> for usize {
    #[inline(always)]
    fn from(side: JoinSide) -> Self {
        side as Self
    }
}

impl<T> Index<JoinSide> for [T; 2] {
    type Output = T;

    #[inline(always)]
    fn index(&self, side: JoinSide) -> &T {
        &self[side as usize]
    }
}

impl<T> IndexMut<JoinSide> for [T; 2] {
    #[inline(always)]
    fn index_mut(&mut self, side: JoinSide) -> &mut T {
        &mut self[side as usize]
    }
}

impl fmt::Display for JoinSide {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
