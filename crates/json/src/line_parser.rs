//! Validates one line of JSON and locates the fields of its object.
//!
//! Most lines have the keys of the previous line, in the same order and spacing. The fast path recognises them by
//! comparing the raw bytes between values with a template. Other lines go through jiter, which produces all errors.

use jiter::{Jiter, Peek};
use spilljoin_common::{Error, Result, are_bytes_equal};

use crate::error::{create_duplicate_key_error, create_syntax_error};
use crate::scalar::{self, ValueClass};
use crate::validator::Validator;

/// One field of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token {
    pub field_index: u32,
    pub class: ValueClass,
    start: u32,
    end: u32,
}

impl Token {
    /// Returns the value's text in `line`, including any quotes.
    #[inline(always)]
    pub fn get_json(self, line: &[u8]) -> &[u8] {
        &line[self.start as usize..self.end as usize]
    }
}

/// Parses lines of valid UTF-8 that are shorter than 4 GiB.
#[derive(Debug, Default)]
pub(crate) struct LineParser {
    tokens: Vec<Token>,
    /// The bytes around the values of the last line that jiter parsed; empty if there is no template.
    template: Vec<u8>,
    /// For each token, the end offset in `template` of the bytes that precede its value.
    prefix_ends: Vec<u32>,
    /// For each field, whether the current line has it.
    has_field: Vec<bool>,
    validator: Validator,
}

/// A line with more bytes than this outside its values is not used as a template.
const MAX_TEMPLATE_BYTES: usize = 64 * 1024;

impl LineParser {
    /// Maximum parser memory for each field of the table.
    pub const FIELD_BYTES: usize = 2 * (size_of::<Token>() + size_of::<u32>() + 1);

    /// Returns the maximum other memory for lines of `line_bytes`, excluding a copy of one escaped string.
    pub fn get_fixed_bytes(line_bytes: usize) -> usize {
        2 * MAX_TEMPLATE_BYTES.min(line_bytes) + Validator::get_max_bytes(line_bytes)
    }

    /// Returns the fields of the object on `line`, in order. `get_field_index` maps each name to a small, stable index.
    #[inline]
    pub fn parse(&mut self, line: &[u8], get_field_index: impl FnMut(&str) -> Result<u32>) -> Result<&[Token]> {
        if self.match_template(line).is_none() {
            self.template.clear();
            let parsed = self.parse_with_jiter(line, get_field_index);
            self.tokens.iter().for_each(|token| self.has_field[token.field_index as usize] = false);
            parsed?;
            self.build_template(line);
        }
        Ok(&self.tokens)
    }

    #[inline(always)]
    fn match_template(&mut self, line: &[u8]) -> Option<()> {
        if self.template.is_empty() {
            return None;
        }
        let (mut position, mut prefix_start) = (0, 0);
        for (token, &prefix_end) in self.tokens.iter_mut().zip(&self.prefix_ends) {
            let prefix = &self.template[prefix_start..prefix_end as usize];
            let start = position + prefix.len();
            if !are_bytes_equal(line.get(position..start)?, prefix) {
                return None;
            }
            (token.class, position) = match scalar::scan_value(line, start) {
                Some(found) => found,
                None => scan_complex_value(line, start, &mut self.validator)?,
            };
            (token.start, token.end, prefix_start) = (start as u32, position as u32, prefix_end as usize);
        }
        are_bytes_equal(&line[position..], &self.template[prefix_start..]).then_some(())
    }

    fn build_template(&mut self, line: &[u8]) {
        let value_bytes: usize = self.tokens.iter().map(|token| token.get_json(line).len()).sum();
        if line.len() - value_bytes > MAX_TEMPLATE_BYTES {
            return;
        }
        self.prefix_ends.clear();
        let mut position = 0;
        for token in &self.tokens {
            self.template.extend_from_slice(&line[position..token.start as usize]);
            self.prefix_ends.push(self.template.len() as u32);
            position = token.end as usize;
        }
        self.template.extend_from_slice(&line[position..]);
    }

    #[inline(never)]
    fn parse_with_jiter(&mut self, line: &[u8], mut get_field_index: impl FnMut(&str) -> Result<u32>) -> Result<()> {
        self.tokens.clear();
        let invalid = |error| create_syntax_error(&error, line);
        let mut json = Jiter::new(line);
        match json.peek().map_err(invalid)? {
            Peek::Object => {}
            Peek::Array => return Err(Error::data("the line holds a JSON array, not an object")),
            _ => {
                return Err(Error::data(format!(
                    "the line is not a JSON object: {}",
                    spilljoin_common::format_for_message(line)
                )));
            }
        }
        let mut key = json.known_object().map_err(invalid)?;
        while let Some(name) = key {
            let field_index = get_field_index(name)?;
            self.has_field.resize(self.has_field.len().max(field_index as usize + 1), false);
            if self.has_field[field_index as usize] {
                return Err(create_duplicate_key_error(name));
            }
            let peek = json.peek().map_err(invalid)?;
            let start = json.current_index();
            self.validator.validate(&mut json, peek, line)?;
            let end = json.current_index();
            self.has_field[field_index as usize] = true;
            self.tokens.push(Token {
                field_index,
                class: ValueClass::classify(&line[start..end]),
                start: start as u32,
                end: end as u32,
            });
            key = json.next_key().map_err(invalid)?;
        }
        json.finish().map_err(invalid)
    }
}

/// Returns the class and end offset of a valid value at `start` that [`scalar::scan_value`] declines.
#[inline(never)]
fn scan_complex_value(line: &[u8], start: usize, validator: &mut Validator) -> Option<(ValueClass, usize)> {
    let rest = &line[start..];
    let mut json = Jiter::new(rest);
    let peek = json.peek().ok().filter(|_| json.current_index() == 0)?;
    validator.validate(&mut json, peek, rest).ok()?;
    Some((ValueClass::classify(json.slice_to_current(0)), start + json.current_index()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse_line(parser: &mut LineParser, names: &mut Vec<String>, line: &str) -> Result<Vec<Token>, String> {
        let get_field_index = |name: &str| {
            let position = names.iter().position(|known| known == name).unwrap_or(names.len());
            names.extend((position == names.len()).then(|| name.to_owned()));
            Ok(position as u32)
        };
        parser.parse(line.as_bytes(), get_field_index).map(<[Token]>::to_vec).map_err(|error| error.to_string())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn template_match_agrees_with_jiter(
            position in 0..120_usize, removed_len in 0..3_usize, patch in r#"[-+0-9.eE"\\{}\[\],: \tanué\x01]{0,2}"#,
        ) {
            let original = r#"{"a":-10.5,"long_name": "some text here","n":null,"a_much_longer_name":[1,{"b":true}],"t":false,"e":"\n","z":0}"#;
            let mut line = original.to_owned();
            line.replace_range(position.min(original.len())..(position + removed_len).min(original.len()), &patch);
            let (mut primed, mut names) = (LineParser::default(), Vec::new());
            parse_line(&mut primed, &mut names, original).unwrap();
            prop_assert!(primed.match_template(original.as_bytes()).is_some());
            let predicted = parse_line(&mut primed, &mut names, &line);
            prop_assert_eq!(predicted, parse_line(&mut LineParser::default(), &mut names, &line));
        }
    }
}
