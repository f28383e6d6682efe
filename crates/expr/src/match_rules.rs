//! The `--match` rules.

use std::fmt;
use std::str::FromStr;

use spilljoin_common::{Error, Result, format_for_message};

/// Normalization rules for key comparison. It parses from and displays as a list such as `trim,case`.
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Match {
    /// Ignore white space at either end.
    pub trim: bool,
    /// Ignore case, by Unicode's full case folding.
    pub case: bool,
    /// Ignore how characters are composed, by NFC.
    pub unicode: bool,
    /// Compare numbers by exact value.
    pub number: bool,
    /// Let null keys match each other.
    pub blanks: bool,
}

impl Match {
    fn list_flags(&mut self) -> [(&'static str, &mut bool); 5] {
        let Self { trim, case, unicode, number, blanks } = self;
        [("trim", trim), ("case", case), ("unicode", unicode), ("number", number), ("blanks", blanks)]
    }

    /// Returns the union of both sets of rules.
    #[must_use]
    pub fn with(mut self, mut other: Self) -> Self {
        self.list_flags()
            .into_iter()
            .zip(other.list_flags())
            .for_each(|((_, flag), (_, other_flag))| *flag |= *other_flag);
        self
    }
}

impl FromStr for Match {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self> {
        let mut rules = Self::default();
        for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let Some((_, flag)) = rules.list_flags().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word))
            else {
                let cause = format!("no --match rule is named {}", format_for_message(word));
                return Err(Error::usage(cause).remedy("the rules are trim, case, unicode, number and blanks"));
            };
            *flag = true;
        }
        Ok(rules)
    }
}

impl fmt::Display for Match {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rules = *self;
        let names: Vec<&str> = rules.list_flags().into_iter().filter_map(|(name, flag)| flag.then_some(name)).collect();
        out.write_str(&names.join(","))
    }
}
