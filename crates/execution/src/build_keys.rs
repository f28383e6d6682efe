//! The keys of a join's build side, in the form that a scan compares with a column's statistics.

use spilljoin_common::Reservation;
use spilljoin_expr::{may_contain_range, may_contain_values};
use spilljoin_types::{SectionStatistics, Value};

/// The non-null keys of a build side, as values of the type of the probe side's key column.
pub(crate) enum BuildKeys {
    List { sorted: Vec<Value<'static>>, reservation: Reservation },
    Range { min: Value<'static>, max: Value<'static> },
}

impl BuildKeys {
    /// Returns false only if `column` has none of the keys in a section with these `statistics`.
    pub fn may_match(&self, statistics: &dyn SectionStatistics, column: usize) -> bool {
        match self {
            Self::List { sorted, .. } => may_contain_values(statistics, column, sorted),
            Self::Range { min, max } => may_contain_range(statistics, column, min, max),
        }
    }

    pub fn get_memory_bytes(&self) -> usize {
        match self {
            Self::List { reservation, .. } => reservation.bytes(),
            Self::Range { .. } => 0,
        }
    }
}
