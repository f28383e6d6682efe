//! Validates a JSON value recursively: its syntax, its depth and size limits, and the uniqueness of object keys.

use jiter::{Jiter, JiterResult, Peek};
use spilljoin_common::{Error, Result};
use spilljoin_types::MAX_COLUMNS;
use xxhash_rust::xxh3::xxh3_64;

use crate::MAX_DEPTH;
use crate::error::{create_duplicate_key_error, create_syntax_error};

#[derive(Debug, Default)]
pub(crate) struct Validator {
    /// Stack of the hashes of the keys seen so far in each open object.
    key_hashes: Vec<u64>,
}

impl Validator {
    /// Returns the maximum memory for lines of `line_bytes`, in which a key takes at least four bytes.
    pub fn get_max_bytes(line_bytes: usize) -> usize {
        MAX_COLUMNS.min(line_bytes / 2 + 4) * size_of::<u64>()
    }

    /// Validates and skips the value that starts at `peek`. `json` is a parser of `line`.
    #[inline]
    pub fn validate(&mut self, json: &mut Jiter<'_>, peek: Peek, line: &[u8]) -> Result<()> {
        self.key_hashes.clear();
        self.validate_value(json, peek, line, 0)
    }

    fn validate_value(&mut self, json: &mut Jiter<'_>, peek: Peek, line: &[u8], depth: usize) -> Result<()> {
        let invalid = |error| create_syntax_error(&error, line);
        match peek {
            Peek::Array | Peek::Object if depth == MAX_DEPTH => {
                return Err(Error::data(format!("a value is nested more than {MAX_DEPTH} deep")));
            }
            Peek::Array => {
                let mut item = json.known_array().map_err(invalid)?;
                while let Some(peek) = item {
                    self.validate_value(json, peek, line, depth + 1)?;
                    item = json.array_step().map_err(invalid)?;
                }
            }
            Peek::Object => {
                let (start, outer_key_count) = (json.current_index(), self.key_hashes.len());
                let mut key = json.known_object().map_err(invalid)?;
                while let Some(name) = key {
                    if self.key_hashes.len() == MAX_COLUMNS {
                        return Err(Error::data(format!("a nested object has more than {MAX_COLUMNS} fields")));
                    }
                    self.key_hashes.push(xxh3_64(name.as_bytes()));
                    let peek = json.peek().map_err(invalid)?;
                    self.validate_value(json, peek, line, depth + 1)?;
                    key = json.next_key().map_err(invalid)?;
                }
                self.key_hashes[outer_key_count..].sort_unstable();
                for equal in self.key_hashes[outer_key_count..].chunk_by(u64::eq).filter(|equal| equal.len() > 1) {
                    if let Some(name) = find_duplicate_key(json.slice_to_current(start), equal[0]).map_err(invalid)? {
                        return Err(create_duplicate_key_error(&name));
                    }
                }
                self.key_hashes.truncate(outer_key_count);
            }
            // Only decoding detects an unpaired surrogate.
            Peek::String => drop(json.known_str().map_err(invalid)?),
            _ => json.known_skip(peek).map_err(invalid)?,
        }
        Ok(())
    }
}

/// Returns a key with this `hash` that occurs twice in the valid `object`; `None` for a hash collision.
#[cold]
fn find_duplicate_key(object: &[u8], hash: u64) -> JiterResult<Option<String>> {
    let (mut json, mut names) = (Jiter::new(object), Vec::new());
    let mut key = json.next_object()?;
    while let Some(name) = key {
        if names.iter().any(|known| known == name) {
            return Ok(Some(name.to_owned()));
        }
        names.extend((xxh3_64(name.as_bytes()) == hash).then(|| name.to_owned()));
        json.next_skip()?;
        key = json.next_key()?;
    }
    Ok(None)
}
