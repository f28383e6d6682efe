//! Resolution of symbolic links.

use std::path::{Path, PathBuf};

/// The number of symbolic links that Linux follows in one path.
const MAX_LINK_DEPTH: usize = 40;

/// Returns the path that the symbolic link `link` points to, or `None` if it is not a link.
pub fn read_link_target(link: &Path) -> Option<PathBuf> {
    Some(link.with_file_name(link.read_link().ok()?))
}

/// Returns `path`, and then each successive link target, up to [`MAX_LINK_DEPTH`] links.
pub(super) fn follow_links(path: &Path) -> impl Iterator<Item = PathBuf> {
    std::iter::successors(Some(path.to_owned()), |path| read_link_target(path)).take(MAX_LINK_DEPTH + 1)
}

fn resolve_parent(path: &Path) -> Option<PathBuf> {
    std::path::absolute(path).ok()?.parent()?.canonicalize().ok()
}

/// Returns whether `path` names a file that this process has open, as `/dev/stderr` does.
pub(super) fn is_descriptor_path(path: &Path) -> bool {
    follow_links(path).filter_map(|link| resolve_parent(&link)).any(|directory| {
        directory == Path::new("/dev/fd") || (directory.starts_with("/proc") && directory.ends_with("fd"))
    })
}

/// Returns whether `path` names descriptor 1 of this process, as `/dev/stdout` does.
pub(super) fn is_standard_output_path(path: &Path) -> bool {
    let is_descriptor_directory =
        |directory: PathBuf| Path::new("/dev/fd").canonicalize().is_ok_and(|expected| expected == directory);
    follow_links(path).any(|link| link.ends_with("1") && resolve_parent(&link).is_some_and(is_descriptor_directory))
}

/// Returns whether a symbolic link, such as `latest.csv`, resolves `path` to a path under `root` that `is_target`.
pub(super) fn is_link_to(path: &Path, root: &Path, is_target: &dyn Fn(&Path) -> bool) -> bool {
    let get_listed_path =
        |target: PathBuf| Some(root.join(target.strip_prefix(root.join(".").canonicalize().ok()?).ok()?));
    // Below a linked partition directory, the other file is listed under that directory's name.
    let substitute_target = |link: &Path| Some(read_link_target(link)?.join(path.strip_prefix(link).ok()?));
    // The other file may be a link too, which a fully resolved path would skip.
    let resolve_once = |link: &Path| {
        let target = read_link_target(link)?;
        let directory = Path::new(".").join(target.parent()?).canonicalize().ok()?;
        Some(directory.join(target.file_name()?).join(path.strip_prefix(link).ok()?))
    };
    let mut links = path.ancestors().take_while(|ancestor| *ancestor != root).filter(|path| path.is_symlink());
    links.any(|link| {
        let resolved_paths = resolve_once(link).into_iter().chain(path.canonicalize());
        resolved_paths.filter_map(get_listed_path).chain(substitute_target(link)).any(|target| is_target(&target))
    })
}
