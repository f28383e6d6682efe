//! A clap value parser whose errors are the library's, so that the command line and Python report the same message.

use std::ffi::OsStr;
use std::marker::PhantomData;
use std::str::FromStr;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Command};
use spilljoin::option_parsing::parse_option;

#[derive(Clone)]
pub(crate) struct OptionParser<T> {
    keywords: &'static [&'static str],
    value_type: PhantomData<T>,
}

/// Returns a parser of `T`. The help and the completions list `keywords`, unless it is empty.
pub(crate) fn create_parser<T>(keywords: &'static [&'static str]) -> OptionParser<T> {
    OptionParser { keywords, value_type: PhantomData }
}

impl<T: FromStr<Err: ToString> + Clone + Send + Sync + 'static> TypedValueParser for OptionParser<T> {
    type Value = T;

    fn parse_ref(&self, _: &Command, flag: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        parse_option(flag.and_then(Arg::get_long).unwrap_or_default(), &value.to_string_lossy()).map_err(to_clap_error)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        (!self.keywords.is_empty()).then(|| Box::new(self.keywords.iter().map(PossibleValue::new)) as _)
    }
}

pub(crate) fn to_clap_error(error: spilljoin::Error) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{error}\n"))
}
