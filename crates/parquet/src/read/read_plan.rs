//! The ranges of a remote file that are prefetched: its footer, and the required column chunks of its row groups.

use std::sync::Arc;

use spilljoin_common::{KIB, Result};
use spilljoin_storage::{Prefetch, ReadAhead, ReadPlan, RuntimeEnv};

use super::morsel_decoder::MorselContext;
use super::pruning::PrunedRows;
use crate::file::ParquetFile;
use crate::footer_cache::{FooterCache, FooterStorage};

/// The footer is expected within the file's size divided by this, within the limits below. A longer one takes a second
/// request.
const FOOTER_DIVISOR: u64 = 1024;
const MIN_TAIL_BYTES: u64 = 32 * KIB as u64;
const MAX_TAIL_BYTES: u64 = 1024 * KIB as u64;
/// A sample reads the dictionary and the start of the first page, which this much of a chunk usually covers.
const SAMPLE_CHUNK_BYTES: u64 = 256 * KIB as u64;

/// Yields each of `files` while its footer, and those of the following ones, are prefetched.
pub fn prefetch_footers<I: Iterator<Item = ParquetFile>>(
    files: I,
    env: &RuntimeEnv,
) -> Result<impl Iterator<Item = (ParquetFile, Prefetch)> + use<I>> {
    let storage = FooterStorage::new(env)?;
    let add_plan = move |mut file: ParquetFile| {
        let tail_bytes = (file.size() / FOOTER_DIVISOR).clamp(MIN_TAIL_BYTES, MAX_TAIL_BYTES);
        let plan = ReadPlan::for_range(&file.input, file.size().saturating_sub(tail_bytes)..file.size());
        file.footer_cache = plan.is_some().then(|| Arc::new(FooterCache::new(storage.clone())));
        (file, plan)
    };
    Ok(ReadAhead::new(files.map(add_plan), 1, env))
}

/// Returns the chunks that `morsel` reads of a remote file. Bad metadata gives no plan, and is reported by its reader.
pub fn create_read_plan(morsel: &MorselContext<'_>) -> Option<ReadPlan> {
    let &MorselContext { metadata, request, plan, file: source, file_schema, row_group, .. } = morsel;
    let (file, mut buffer) = (Some(&source.file).filter(|file| file.is_remote())?, Vec::new());
    let chunks = row_group.read_column_chunks(file, file_schema.leaves.len(), &mut buffer).ok()?;
    let is_pruned = request.pruning_predicate.as_deref().is_some_and(|predicate| {
        !PrunedRows::find(metadata, (source, file), (&chunks, row_group.row_count), predicate).is_empty()
    });
    let max_bytes = if morsel.rows.end < row_group.row_count { SAMPLE_CHUNK_BYTES } else { u64::MAX };
    let leaves =
        plan.fields.iter().filter(|_| !is_pruned).flat_map(|field| file_schema.fields[*field].node.leaves.clone());
    let ranges = leaves.map(|leaf| chunks[leaf].get_byte_range(max_bytes, file)).collect();
    Some(ReadPlan { file: file.input.clone(), ranges })
}
