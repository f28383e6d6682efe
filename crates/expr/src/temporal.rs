//! Parsing of dates, times and durations.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use spilljoin_types::Value;

use crate::numeral::split_digits;

pub(crate) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
const EPOCH: Date = jiff::civil::date(1970, 1, 1);
/// The Gregorian calendar repeats every 400 years.
const DAYS_PER_ERA: i64 = 146_097;

/// Nanoseconds since 1970: in UTC if `zoned`, otherwise in local time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DateTime {
    pub nanos: i128,
    pub zoned: bool,
}

impl DateTime {
    /// Converts a timestamp, or a date as its midnight.
    #[inline(always)]
    pub fn from_value(value: &Value<'_>) -> Option<Self> {
        match *value {
            Value::Date(days) => Some(Self { nanos: i128::from(days) * i128::from(NANOS_PER_DAY), zoned: false }),
            Value::Timestamp { nanos, zoned } => Some(Self { nanos, zoned }),
            _ => None,
        }
    }

    /// Parses a year-first date, an optional time and an optional UTC offset.
    #[inline(always)]
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(text);
        let days = cursor.read_common_date().or_else(|| cursor.read_date())?;
        let (mut nanos, mut zoned) = (0, false);
        if !cursor.0.is_empty() {
            cursor.consume_one_of(b"T t")?;
            nanos = cursor.read_time()?;
            zoned = !cursor.0.is_empty();
            if zoned {
                nanos -= cursor.read_offset()?;
            }
        }
        Some(Self::new(days, nanos, zoned))
    }

    /// Parses `text` with the `strptime` `format`.
    pub fn parse_as(format: &str, text: &[u8]) -> Option<Self> {
        let fields = strtime::parse(format, text).ok()?;
        // `%Y` would parse the 24 of 03/01/24 as a year in the first century.
        let is_written_in_full = |year: i16| memchr::memmem::find(text, format!("{year:04}").as_bytes()).is_some();
        if fields.year().is_some_and(|year| (0..100).contains(&year) && !is_written_in_full(year)) {
            return None;
        }
        if let Ok(instant) = fields.to_timestamp() {
            return Some(Self { nanos: instant.as_nanosecond(), zoned: true });
        }
        // A zone name cannot be resolved without a time zone database.
        if fields.iana_time_zone().is_some() && fields.offset().is_none() {
            return None;
        }
        let nanos = fields.to_time().ok()?.duration_since(Time::midnight()).as_nanos();
        // jiff's timestamps end before the last day of 9999 does, so such a time with an offset reaches this path too.
        let offset_nanos = fields.offset().map(|offset| i64::from(offset.seconds()) * NANOS_PER_SECOND);
        let days = to_epoch_days(fields.to_date().ok()?);
        Some(Self::new(days, nanos as i64 - offset_nanos.unwrap_or(0), offset_nanos.is_some()))
    }

    #[inline(always)]
    fn new(days: i64, nanos: i64, zoned: bool) -> Self {
        Self { nanos: i128::from(days) * i128::from(NANOS_PER_DAY) + i128::from(nanos), zoned }
    }

    #[inline(always)]
    pub fn to_value(self) -> Value<'static> {
        Value::Timestamp { nanos: self.nanos, zoned: self.zoned }
    }

    #[inline]
    pub fn days(self) -> i64 {
        i64::try_from(self.nanos).map_or_else(
            |_| self.nanos.div_euclid(NANOS_PER_DAY.into()) as i64,
            |nanos| nanos.div_euclid(NANOS_PER_DAY),
        )
    }

    pub fn time_of_day(self) -> i64 {
        self.nanos.rem_euclid(NANOS_PER_DAY.into()) as i64
    }

    pub fn year(self) -> i64 {
        let days = self.days();
        let date = EPOCH.saturating_add(SignedDuration::from_hours(24 * days.rem_euclid(DAYS_PER_ERA)));
        i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_ERA)
    }
}

fn to_epoch_days(date: Date) -> i64 {
    date.duration_since(EPOCH).as_hours() / 24
}

/// Parses `H:MM[:SS[.read_fraction]]` as nanoseconds since midnight.
pub(crate) fn parse_time(text: &[u8]) -> Option<i64> {
    let mut cursor = Cursor(text);
    cursor.read_time().filter(|_| cursor.0.is_empty())
}

/// Parses a duration such as `90s`, `1h 30m` or `2 days` as nanoseconds. Months and years are rejected, because their
/// length varies. As in SQL, a sign applies to the term that it precedes, so `-1 day 2 hours` is minus 22 hours.
pub(crate) fn parse_duration(text: &str) -> Option<i128> {
    let parse_span = |text: &str| {
        let span: Span = text.trim_matches([' ', ',']).parse().ok()?;
        Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos())
    };
    let text = text.trim();
    let is_iso_8601 = text.trim_start_matches(['+', '-']).starts_with(['P', 'p']);
    if is_iso_8601 || !text.contains('-') || text.ends_with("ago") {
        return parse_span(text);
    }
    let (mut total_nanos, mut rest) = (0, text);
    while !rest.is_empty() {
        let unit_start = rest.find(char::is_alphabetic).unwrap_or(rest.len());
        let unit_len = rest[unit_start..].find(|next: char| next.is_ascii_digit() || matches!(next, '+' | '-'));
        let (term, later_terms) = rest.split_at(unit_len.map_or(rest.len(), |len| unit_start + len));
        (total_nanos, rest) = (total_nanos + parse_span(term)?, later_terms);
    }
    Some(total_nanos)
}

/// Returns whether a complete date round-trips through `format`.
pub(crate) fn is_date_format(format: &str) -> bool {
    let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(jiff::tz::TimeZone::UTC);
    strtime::format(format, &sample).is_ok_and(|text| DateTime::parse_as(format, text.as_bytes()).is_some())
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn consume_one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.iter().any(|byte| byte == *first))?;
        self.0 = rest;
        Some(*first)
    }

    #[inline(always)]
    fn read_digits<const N: usize>(&mut self) -> Option<i64> {
        let (digits, rest) = self.0.split_first_chunk::<N>()?;
        let digits = digits.map(|digit| digit.wrapping_sub(b'0'));
        digits.iter().all(|digit| *digit < 10).then(|| {
            self.0 = rest;
            digits.iter().fold(0, |sum, digit| 10 * sum + i64::from(*digit))
        })
    }

    #[inline(always)]
    fn read_one_or_two_digits(&mut self) -> Option<i64> {
        self.read_digits::<2>().or_else(|| self.read_digits::<1>())
    }

    /// The fast path for `YYYY-MM-DD` from 1901 to 2099, when every fourth year is a leap year. Returns days since
    /// 1970.
    #[inline(always)]
    fn read_common_date(&mut self) -> Option<i64> {
        const MONTH_STARTS: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
        const LANE_ONES: u64 = u64::MAX / 255;
        let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2, ref rest @ ..] = self.0 else { return None };
        let digits = u64::from_le_bytes([y1, y2, y3, y4, m1, m2, d1, d2]) ^ (LANE_ONES * u64::from(b'0'));
        if (digits | digits.wrapping_add(LANE_ONES * 6)) & (LANE_ONES * 0xF0) != 0 {
            return None;
        }
        let [century, _, year, _, month, _, day, _] = (10 * digits + (digits >> 8)).to_le_bytes().map(u32::from);
        let (year @ 1901..=2099, 1..=12) = (100 * century + year, month) else { return None };
        let (start, end) = (MONTH_STARTS[month as usize - 1], MONTH_STARTS[month as usize]);
        // February 29 falls back to `read_date`.
        if day == 0 || day > end - start {
            return None;
        }
        self.0 = rest;
        let leap_days = (year - u32::from(month <= 2)) / 4;
        Some(i64::from(365 * year + leap_days + start + day - 1) - (365 * 1970 + 1969 / 4))
    }

    /// Parses a date whose year has four digits, or a sign and six digits as in the output format. Returns days since
    /// 1970.
    fn read_date(&mut self) -> Option<i64> {
        let year = match self.consume_one_of(b"+-") {
            Some(b'-') => -self.read_digits::<6>()?,
            Some(_) => self.read_digits::<6>()?,
            None => self.read_digits::<4>()?,
        };
        let separator = self.consume_one_of(b"-/")?;
        let month = self.read_one_or_two_digits()?;
        self.consume_one_of(&[separator])?;
        let date_in_era =
            Date::new(year.rem_euclid(400) as i16, month as i8, self.read_one_or_two_digits()? as i8).ok()?;
        Some(to_epoch_days(date_in_era) + year.div_euclid(400) * DAYS_PER_ERA)
    }

    #[inline(always)]
    fn read_time(&mut self) -> Option<i64> {
        let hour = self.read_one_or_two_digits()?;
        self.consume_one_of(b":")?;
        let minute = self.read_digits::<2>()?;
        let (mut second, mut nanos) = (0, 0);
        if self.consume_one_of(b":").is_some() {
            second = self.read_digits::<2>()?;
            if self.consume_one_of(b".").is_some() {
                nanos = self.read_fraction()?;
            }
        }
        (hour < 24 && minute < 60 && second < 60)
            .then_some((3600 * hour + 60 * minute + second) * NANOS_PER_SECOND + nanos)
    }

    fn read_fraction(&mut self) -> Option<i64> {
        let (digits, rest) = split_digits(self.0);
        self.0 = rest;
        let digit = |index: usize| digits.get(index).map_or(0, |digit| i64::from(digit - b'0'));
        (1..=9).contains(&digits.len()).then(|| (0..9).fold(0, |sum, index| 10 * sum + digit(index)))
    }

    /// Parses the rest of the input as a UTC offset, in nanoseconds.
    fn read_offset(&mut self) -> Option<i64> {
        self.consume_one_of(b" ");
        if matches!(self.0, b"Z" | b"z" | b"UTC") {
            return Some(0);
        }
        let sign = if self.consume_one_of(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, mut minutes) = (self.read_digits::<2>()?, 0);
        if !self.0.is_empty() {
            self.consume_one_of(b":");
            minutes = self.read_digits::<2>()?;
        }
        (self.0.is_empty() && hours < 24 && minutes < 60)
            .then_some(sign * (3600 * hours + 60 * minutes) * NANOS_PER_SECOND)
    }
}
