//! Glob matching and the hidden-file rule, which select the paths of a directory or glob input.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use spilljoin_common::{Error, Result};
use spilljoin_storage::{FileSystem, LocalFileSystem, is_http_url, is_url};

use crate::partitions::is_partition_directory;

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// A glob, split into a literal directory and the pattern for paths relative to it.
pub(super) struct Glob<'a> {
    /// Empty for the current directory.
    pub root: &'a Path,
    relative_text: &'a str,
    relative_pattern: Pattern,
    /// The patterns of the components before any `**`.
    level_patterns: Vec<Pattern>,
    is_recursive: bool,
}

impl<'a> Glob<'a> {
    /// Returns `None` if `path` has no wildcard, is an HTTP URL or names an existing file.
    pub fn parse(path: &'a Path, file_system: &dyn FileSystem) -> Result<Option<Self>> {
        let Some(text) = path.to_str().filter(|_| !is_http_url(path)) else { return Ok(None) };
        let Some(wildcard) = text.find(WILDCARDS).filter(|_| file_system.get_status(path).is_none()) else {
            return Ok(None);
        };
        let (root, relative_text) = text.split_at(text[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let components: Vec<_> = relative_text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let levels = components.iter().copied().take_while(|component| *component != "**");
        Ok(Some(Self {
            root: Path::new(root),
            relative_text,
            relative_pattern: parse_pattern(&components.join("/"))?,
            level_patterns: levels.map(parse_pattern).collect::<Result<_>>()?,
            is_recursive: components.contains(&"**"),
        }))
    }

    /// Returns the root without its trailing `name=value` directories, which are partitions like those below it.
    pub fn get_partition_root(&self) -> &'a Path {
        let is_partition = |directory: &Path| directory.file_name().is_some_and(is_partition_directory);
        self.root.ancestors().find(|directory| !is_partition(directory)).unwrap_or(self.root)
    }

    /// Whether an entry `name` at `depth` below the root, counted from 1, can match or contain a match.
    pub fn allows_entry(&self, depth: usize, name: &OsStr) -> bool {
        let text = name.to_string_lossy();
        let is_allowed = self.level_patterns.get(depth - 1).map_or(self.is_recursive, |level| level.matches(&text));
        is_allowed && (!is_hidden(name) || self.names_hidden_entry(&text))
    }

    /// Whether [`Self::allows_entry`] holds for each component of `relative_path`.
    pub fn allows_path(&self, relative_path: &Path) -> bool {
        relative_path.iter().zip(1..).all(|(name, depth)| self.allows_entry(depth, name))
    }

    /// Whether an entry at `depth`, whose ancestors were all allowed, may lie in a directory that matches.
    pub fn is_below_match(&self, depth: usize) -> bool {
        depth > self.level_patterns.len()
    }

    /// Whether the file or directory at `relative_path` matches.
    pub fn matches(&self, relative_path: &Path, is_directory: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        (is_directory || !self.relative_text.ends_with('/'))
            && self.relative_pattern.matches_with(&relative_path.to_string_lossy(), options)
    }

    /// Whether a component of the pattern matches `name` and has its first character as a literal.
    fn names_hidden_entry(&self, name: &str) -> bool {
        let mut components = self.relative_text.split('/').filter(|part| part.bytes().next() == name.bytes().next());
        components.any(|component| Pattern::new(component).is_ok_and(|pattern| pattern.matches(name)))
    }
}

fn parse_pattern(pattern: &str) -> Result<Pattern> {
    Pattern::new(pattern).map_err(|error| {
        Error::usage(format!("there is no such file, and it is not a valid pattern: {}", error.msg)).with_source(error)
    })
}

/// Returns whether `name` is hidden by Hadoop's rule. A name such as `_day=3` is a partition, and is not hidden.
pub(super) fn is_hidden(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.starts_with(b".") || (name.starts_with(b"_") && !name.contains(&b'='))
}

/// Returns the path of `file_path`, which need not exist, below the local directory `root`.
fn resolve_below(root: &Path, file_path: &Path) -> Option<PathBuf> {
    let resolve_ancestor = |ancestor: &Path| {
        let resolved = Path::new(".").join(ancestor).canonicalize().ok()?;
        Some(resolved.join(file_path.strip_prefix(ancestor).ok()?))
    };
    let root = Path::new(".").join(root).canonicalize().ok().filter(|root| root.is_dir())?;
    Some(file_path.ancestors().skip(1).find_map(resolve_ancestor)?.strip_prefix(root).ok()?.to_owned())
}

/// Returns whether the directory or glob `input_path` would list a file at `file_path`, which need not exist.
pub fn includes_file(input_path: &Path, file_path: &Path) -> bool {
    let Ok(glob) = Glob::parse(input_path, &LocalFileSystem) else { return false };
    let root = glob.as_ref().map_or(input_path, |glob| glob.root);
    let relative_path = if is_url(root) || is_url(file_path) {
        file_path.strip_prefix(root).ok().filter(|_| is_url(root) && root != file_path).map(Path::to_owned)
    } else {
        resolve_below(root, file_path)
    };
    let Some(relative_path) = relative_path.as_deref() else { return false };
    let Some(glob) = glob else { return !relative_path.iter().any(is_hidden) };
    // The glob matches the file itself, or a directory above it.
    relative_path.ancestors().any(|matched_path| {
        glob.matches(matched_path, matched_path != relative_path)
            && glob.allows_path(matched_path)
            && !relative_path.iter().skip(matched_path.iter().count()).any(is_hidden)
    })
}
