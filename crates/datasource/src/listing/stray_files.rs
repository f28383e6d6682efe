//! Finds the files of a directory that would repeat rows of its table: backups, partial files and compressed copies.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::Extensions;

use super::file_list::{FileList, RESERVATION_PURPOSE};

/// Lower-case extensions of backups and of files that are still being written.
const STRAY_EXTENSIONS: [&str; 7] = ["bak", "orig", "old", "tmp", "_copying_", "partial", "crdownload"];
const GLOB_REMEDY: &str = "remove it, or select the files with a quoted glob";
/// The memory of a hash map's entry for one file.
const MAP_ENTRY_BYTES: usize = 80;

/// Rejects a backup, a partly written file, or one file stored with two codecs among the sorted `files` from
/// `start_index` on.
pub(super) fn check_stray_files(files: &FileList, start_index: usize, env: &RuntimeEnv) -> Result<()> {
    let file_count = files.len() - start_index;
    let _reservation = env.memory_pool.reserve(file_count * MAP_ENTRY_BYTES, RESERVATION_PURPOSE)?;
    let mut paths_by_plain_name = HashMap::with_capacity(file_count);
    // An empty object may be the marker of a directory.
    let nonempty_files =
        files.iter_from(start_index).filter(|file| file.version.is_none_or(|version| version.size > 0));
    for path in nonempty_files.map(|file| file.path) {
        let extensions = Extensions::from_path(path);
        let suffix_len = extensions.codec.and(path.extension()).map_or(0, |extension| extension.len() + 1);
        let plain_name = &path.as_os_str().as_encoded_bytes()[..path.as_os_str().len() - suffix_len];
        let is_other_file = |other: &Path| {
            files.contains_from(start_index, other)
                && env.file_system.canonicalize(other) != env.file_system.canonicalize(path)
        };
        let plain_path = if suffix_len > 0 { path.with_extension("") } else { path.to_owned() };
        let cause = if plain_name.ends_with(b"~") || STRAY_EXTENSIONS.contains(&&*extensions.inner) {
            "the name marks a backup or a partly written file, whose rows would be read with the table's".to_owned()
        } else if let Some(other_path) = find_unsuffixed_file(plain_path, is_other_file) {
            let other_name = format_for_message(other_path.as_os_str().as_encoded_bytes());
            format!(
                "the name is {other_name} plus a suffix, which marks a backup or a partly written copy of that file"
            )
        } else if let Some(other_path) = paths_by_plain_name.insert(plain_name, path) {
            let other_name = format_for_message(other_path.as_os_str().as_encoded_bytes());
            format!("this is a compressed copy of {other_name}, so its rows would be read twice")
        } else {
            continue;
        };
        return Err(Error::data(cause).in_file(path.display().to_string()).remedy(GLOB_REMEDY));
    }
    Ok(())
}

/// Returns the path that `is_other_file` and whose name, plus a dotted suffix, is `plain_path`. A suffix without letters
/// is the number or date of a rotated log.
fn find_unsuffixed_file(plain_path: PathBuf, is_other_file: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let (mut stem, mut has_letter) = (plain_path, false);
    while let Some(extension) = stem.extension() {
        has_letter |= extension.to_string_lossy().contains(char::is_alphabetic);
        stem.set_extension("");
        if has_letter && is_other_file(&stem) {
            return Some(stem);
        }
    }
    None
}
