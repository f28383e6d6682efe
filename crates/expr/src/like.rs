//! `LIKE` and `ILIKE` matching, with fast paths for exact, prefix, suffix and substring patterns.

use memchr::memmem::Finder;

/// The options with which a pattern is interpreted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LikeOptions {
    pub ignore_case: bool,
    pub escape: Option<char>,
}

enum PatternToken {
    AnyText,
    AnyCharacter,
    Character(char),
}

/// A compiled constant pattern.
#[derive(Debug)]
pub(crate) struct Like {
    pub pattern: String,
    pub options: LikeOptions,
    /// The pattern without its leading and trailing `%`. Unused if the shape is [`Shape::General`].
    literal: Box<[u8]>,
    shape: Shape,
}

#[derive(Debug)]
enum Shape {
    Exact,
    Prefix,
    Suffix,
    Substring(Box<Finder<'static>>),
    General,
}

impl PartialEq for Like {
    fn eq(&self, other: &Self) -> bool {
        (&self.pattern, self.options) == (&other.pattern, other.options)
    }
}

impl Like {
    pub fn new(pattern: String, options: LikeOptions) -> Self {
        let literal = pattern.trim_matches('%');
        let is_general = literal.contains(['%', '_'])
            || options.escape.is_some_and(|escape| pattern.contains(escape))
            || (options.ignore_case && !literal.is_ascii());
        let shape = match (pattern.starts_with('%'), pattern.ends_with('%')) {
            _ if is_general => Shape::General,
            (false, false) => Shape::Exact,
            (false, true) => Shape::Prefix,
            (true, false) => Shape::Suffix,
            (true, true) => Shape::Substring(Box::new(Finder::new(literal).into_owned())),
        };
        Self { literal: literal.as_bytes().into(), pattern, options, shape }
    }

    /// Returns the prefix of every match, for a case-sensitive exact or prefix pattern.
    pub fn prefix(&self) -> Option<&[u8]> {
        (matches!(self.shape, Shape::Exact | Shape::Prefix) && !self.options.ignore_case).then_some(&self.literal)
    }

    #[inline]
    pub fn matches(&self, text: &[u8]) -> bool {
        match &self.shape {
            _ if self.options.ignore_case => self.matches_ignoring_case(text),
            Shape::Exact => *text == *self.literal,
            Shape::Prefix => text.starts_with(&self.literal),
            Shape::Suffix => text.ends_with(&self.literal),
            Shape::Substring(finder) => finder.find(text).is_some(),
            Shape::General => self.options.matches(self.pattern.as_bytes(), text),
        }
    }

    fn matches_ignoring_case(&self, text: &[u8]) -> bool {
        let is_match = |part: &[u8]| part.eq_ignore_ascii_case(&self.literal);
        match (&self.shape, text.is_ascii()) {
            (Shape::Exact, true) => is_match(text),
            (Shape::Prefix, true) => text.get(..self.literal.len()).is_some_and(is_match),
            (Shape::Suffix, true) => is_match(&text[text.len().saturating_sub(self.literal.len())..]),
            (Shape::Substring(_), true) => self.literal.is_empty() || text.windows(self.literal.len()).any(is_match),
            _ => self.options.matches(self.pattern.as_bytes(), text),
        }
    }
}

impl LikeOptions {
    /// Matches `text` by backtracking to the latest `%` only, so the time is at most the product of the lengths.
    pub fn matches(self, pattern: &[u8], text: &[u8]) -> bool {
        let (Ok(pattern), Ok(text)) = (str::from_utf8(pattern), str::from_utf8(text)) else { return false };
        let (mut pattern, mut text) = (pattern.chars(), text.chars());
        let mut backtrack = None;
        loop {
            let is_match = match self.read_token(&mut pattern) {
                Some(PatternToken::AnyText) if pattern.as_str().is_empty() => return true,
                Some(PatternToken::AnyText) => {
                    backtrack = Some((pattern.clone(), text.clone()));
                    true
                }
                Some(PatternToken::AnyCharacter) => text.next().is_some(),
                Some(PatternToken::Character(expected)) => text.next().is_some_and(|actual| {
                    actual == expected || (self.ignore_case && fold_case(actual) == fold_case(expected))
                }),
                None if text.as_str().is_empty() => return true,
                None => false,
            };
            if !is_match {
                let Some((after_percent, retry_text)) = &mut backtrack else { return false };
                if retry_text.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_percent.clone(), retry_text.clone());
            }
        }
    }

    fn read_token(self, pattern: &mut std::str::Chars<'_>) -> Option<PatternToken> {
        Some(match pattern.next()? {
            escape if Some(escape) == self.escape => PatternToken::Character(pattern.next().unwrap_or(escape)),
            '%' => PatternToken::AnyText,
            '_' => PatternToken::AnyCharacter,
            character => PatternToken::Character(character),
        })
    }
}

/// Case-folds one character to one character, so that `_` still matches one.
fn fold_case(character: char) -> char {
    if character.is_ascii() {
        return character.to_ascii_lowercase();
    }
    let mut characters = caseless::Caseless::default_case_fold(std::iter::once(character));
    let single = match (characters.next(), characters.next()) {
        (Some(single), None) => single,
        _ => character,
    };
    // The standard library's Unicode tables may be newer than the case-folding table.
    single.to_lowercase().next().unwrap_or(single)
}
