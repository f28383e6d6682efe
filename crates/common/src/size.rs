//! Parsing and formatting of byte sizes with units.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,024 KiB.
pub const MIB: usize = 1 << 20;
/// 1,024 MiB.
pub const GIB: usize = 1 << 30;

/// A number of bytes. It parses from `256MiB`, `2G` (both binary), `500MB` (decimal) or a bare count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl Size {
    /// Converts a `usize` byte count.
    pub fn of(bytes: usize) -> Self {
        Self(bytes as u64)
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let create_error = || Error::usage(format!("'{text}' is not a size such as 256MiB or 2G"));
        let lowercase = text.trim().to_ascii_lowercase();
        let (number, unit) = lowercase.split_at(lowercase.find(char::is_alphabetic).unwrap_or(lowercase.len()));
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or_else(create_error)?;
        let power = unit.chars().next().and_then(|letter| "kmgt".find(letter)).map_or(0, |index| index as i32 + 1);
        let base: f64 = match (power, &unit[usize::from(power > 0)..]) {
            (1.., "" | "i" | "ib") => 1024.0,
            (_, "" | "b") => 1000.0,
            _ => return Err(create_error()),
        };
        Ok(Self((number * base.powi(power)) as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let amount = self.0 as f64 / 1024f64.powi(power as i32);
        let decimals = usize::from(amount < 100.0 && amount.fract() != 0.0);
        write!(out, "{amount:.decimals$} {}", ["B", "KiB", "MiB", "GiB", "TiB"][power as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_in_binary_and_decimal_units() {
        for (text, bytes) in [("256MiB", 256 << 20), ("2G", 2 << 30), ("1.5 kib", 1536), ("5MB", 5_000_000), ("7", 7)] {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes), "{text}");
        }
        for text in ["", "MiB", "-1G", "3 parsecs", "1iB", "1é"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_in_the_largest_unit() {
        assert_eq!([Size(0), Size(1536), Size(256 << 20)].map(|size| size.to_string()), ["0 B", "1.5 KiB", "256 MiB"]);
    }
}
