//! The directory output of a job: the checks that keep it apart from the job's other files, and its commit.

use std::path::{Path, PathBuf};

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_datasource::{EarlierResult, get_output_format, includes_file};
use spilljoin_planner::Output;
use spilljoin_storage::{FileStatus, InputFile, OutputDirectory, OutputFile, RuntimeEnv, format_location};

pub(crate) struct JobDirectory {
    pub directory: OutputDirectory,
    may_overwrite: bool,
}

impl JobDirectory {
    /// Starts writing the directory of `output`, if the job's commit could replace what is there.
    pub fn create(output: &Output, env: &RuntimeEnv) -> Result<Self> {
        EarlierResult::list(&output.path, output.overwrite, env)?;
        Ok(Self { directory: OutputDirectory::create(&output.path, env)?, may_overwrite: output.overwrite })
    }

    /// Commits `files` and then the directory, so that any failure keeps its earlier result.
    pub fn commit_with(&self, files: &[OutputFile], env: &RuntimeEnv) -> Result<()> {
        self.directory.sync()?;
        // The directory is listed again, since files may have been added while the job ran.
        let earlier_result = EarlierResult::list(self.directory.path(), self.may_overwrite, env)?;
        env.cancellation.check()?;
        OutputFile::commit_before(files, || self.directory.commit(&earlier_result.entries))
    }
}

/// Rejects a directory `output` that is, contains or lies inside an input, or that contains one of `outputs`.
pub(crate) fn check_directory_overlap(
    output: &Output,
    input_paths: &[PathBuf],
    inputs: &[InputFile],
    outputs: &[OutputFile],
    env: &RuntimeEnv,
) -> Result<()> {
    let file_system = &*env.file_system;
    let resolve_path = |path: &Path| {
        let resolve_ancestor =
            |ancestor| Some(file_system.canonicalize(ancestor)?.join(path.strip_prefix(ancestor).ok()?));
        path.ancestors().find_map(resolve_ancestor)
    };
    let Some(directory) = resolve_path(&output.path) else { return Ok(()) };
    let shown_name = format_for_message(format_location(&output.path));
    let reject = |name: &str, cause: &str, remedy| {
        Err(Error::usage(format!("the output directory {shown_name} {cause}")).in_file(name).remedy(remedy))
    };
    let reject_contained_input =
        |name: &str| reject(name, "is or contains this input", "write to another directory, and rename it afterwards");

    let part_path = create_sample_part_path(output);
    for input_path in input_paths {
        let name = format_location(input_path);
        // A name that is neither a file nor a glob is that of a stream.
        let resolved_path = if name.contains(['*', '?', '[']) {
            resolve_path(input_path)
        } else {
            file_system.canonicalize(input_path)
        };
        let Some(resolved_path) = resolved_path else { continue };
        if resolved_path.starts_with(&directory) {
            return reject_contained_input(&name);
        }
        if directory.starts_with(&resolved_path) || includes_file(input_path, &part_path) {
            return reject(&name, "would become part of this input", "write it outside the input's directory or glob");
        }
    }
    if file_system.get_status(&output.path) == Some(FileStatus::Directory) {
        // A file of an input elsewhere may be a link into the directory.
        let is_inside = |input: &&InputFile| {
            file_system.canonicalize(Path::new(input.name())).is_some_and(|path| path.starts_with(&directory))
        };
        inputs.iter().find(is_inside).map_or(Ok(()), |input| reject_contained_input(input.name()))?;
    }
    match outputs.iter().find(|file| file.path().is_some_and(|path| path.starts_with(&directory))) {
        Some(file) => reject(file.name(), "contains this other output", "write that file outside the directory"),
        None => Ok(()),
    }
}

/// Returns a path with the form of the part files of `output`.
fn create_sample_part_path(output: &Output) -> PathBuf {
    let partitions = output.list_partition_columns().into_iter().map(|name| format!("{}=0", name.replace('/', "")));
    let file_name = format!("part-000000-0.{}", get_output_format(&output.path, output.format));
    output.path.join(PathBuf::from_iter(partitions.chain([file_name])))
}
