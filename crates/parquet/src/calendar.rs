//! Rebases dates and timestamps from the hybrid Julian-Gregorian calendar, in which Spark 2 and Spark's `LEGACY` mode
//! count days, to the proleptic Gregorian calendar. The year, month and day stay the same; the day number changes.

use crate::error::{Ambiguity, FormatError, FormatResult};

pub const NANOS_PER_DAY: i128 = 86_400_000_000_000;

/// 1582-10-15, the first Gregorian day of the hybrid calendar, in days since 1970-01-01.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01. Before it, Java's two time libraries disagree on the offsets of time zones other than UTC.
pub const FIRST_UNAMBIGUOUS_DAY: i64 = -25_567;
/// The first of March of the year 0 in the Julian calendar, in days since 1970-01-01.
const JULIAN_ORIGIN_DAY: i64 = -719_470;
const DAYS_PER_FOUR_YEARS: i64 = 1461;

const AMBIGUOUS_TIMESTAMP: Ambiguity = Ambiguity {
    cause: "has a timestamp before 1900 in Spark's legacy calendar, whose value depends on the writer's time zone",
    remedy: "rewrite the file in Spark with spark.sql.parquet.datetimeRebaseModeInWrite and \
             spark.sql.parquet.int96RebaseModeInWrite set to CORRECTED",
};

/// The calendar in which a file counts days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Calendar {
    #[default]
    Proleptic,
    /// Hybrid, from a session whose time zone was UTC.
    HybridUtc,
    /// Hybrid, from a session in another or an unknown time zone.
    HybridLocal,
}

impl Calendar {
    /// Returns the proleptic day number of the date that has `day` in this calendar.
    pub fn rebase_day(self, day: i64) -> i64 {
        if self == Self::Proleptic || day >= FIRST_GREGORIAN_DAY {
            return day;
        }
        // Years start in March here, so a leap day ends its year. A Julian leap day that the Gregorian calendar lacks
        // becomes the first of March, as in Spark.
        let year = (4 * (day - JULIAN_ORIGIN_DAY) + 3).div_euclid(DAYS_PER_FOUR_YEARS);
        day + 2 - year.div_euclid(100) + year.div_euclid(400)
    }

    /// Returns the proleptic instant, in nanoseconds, of the zoned timestamp that has `nanos` in this calendar.
    pub fn rebase_timestamp(self, nanos: i128) -> FormatResult<i128> {
        if self == Self::Proleptic {
            return Ok(nanos);
        }
        let day = nanos.div_euclid(NANOS_PER_DAY) as i64;
        if self == Self::HybridLocal && day < FIRST_UNAMBIGUOUS_DAY {
            return Err(FormatError::Ambiguous(&AMBIGUOUS_TIMESTAMP));
        }
        Ok(nanos + i128::from(self.rebase_day(day) - day) * NANOS_PER_DAY)
    }
}
