//! Opens a join for execution on a cluster.

use std::path::Path;

use spilljoin_common::{Error, Result};
use spilljoin_execution::Settings;
pub use spilljoin_execution::exchange::{ClusterJoin, ExchangePlan, ShuffleWriter, TaskMetrics};
use spilljoin_planner::{Output, Step, Strategy};
use spilljoin_storage::is_url;
use spilljoin_types::{BadRows, Input};

use crate::join::Join;

/// Opens `join`, resolving its relative paths against `working_directory`. An option that a cluster does not support
/// is rejected by name.
pub fn open_cluster_join(
    join: &Join,
    output: &Output,
    settings: Settings,
    working_directory: &Path,
) -> Result<ClusterJoin> {
    let reject = |name: &str| {
        let error = Error::usage(format!("{name} is not supported on a cluster"));
        Err(error.remedy("leave it out, or run the join on one machine"))
    };
    let [step] = &join.steps[..] else { return reject("a chain (then)") };
    let inputs = [&join.left, &step.right];
    let unsupported_options = [
        ("--order", join.order.is_some()),
        ("--strategy merge", join.strategy == Strategy::Merge),
        ("--validate", step.validate.is_some()),
        ("--keep", step.keep.is_some()),
        ("--asof", step.asof.is_some()),
        ("--unmatched-left", step.unmatched_left.is_some()),
        ("--unmatched-right", step.unmatched_right.is_some()),
        ("--bad-rows skip", inputs.iter().any(|input| input.bad_rows == BadRows::Skip)),
        ("--rejects", settings.rejects.is_some()),
        ("--threads", settings.threads.is_some()),
        ("--partition-by", output.partition_by.is_some()),
        ("--max-file-size", output.max_file_size.is_some()),
        ("an Arrow table or stream", inputs.iter().any(|input| input.source.is_some())),
        ("a list of paths", inputs.iter().any(|input| !input.additional_paths.is_empty())),
        ("a URL", inputs.iter().any(|input| is_url(&input.path)) || is_url(&output.path)),
        ("standard input", inputs.iter().any(|input| input.is_standard_input())),
    ];
    if let Some((name, _)) = unsupported_options.into_iter().find(|(_, is_set)| *is_set) {
        return reject(name);
    }
    let [left, right] = inputs.map(|input| Input { path: working_directory.join(&input.path), ..input.clone() });
    // The driver replaces an earlier result itself, and each task writes one file.
    let output = Output { path: working_directory.join(&output.path), overwrite: false, ..output.clone() };
    ClusterJoin::open(&left, &Step { right, ..step.clone() }, join.strategy, output, settings)
}
