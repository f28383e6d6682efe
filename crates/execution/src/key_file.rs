//! The operators that write a key file, and that filter a table by one.

use parking_lot::Mutex;
use spilljoin_common::{Error, Result};
use spilljoin_expr::{Key, KeyStatus};
use spilljoin_filter::{KeyDescriptor, KeyFileContents, KeyFileWriter};
use spilljoin_planner::{KeyFileFilter, Order, encode_match_rules};
use spilljoin_sort::{KeyOrder, NULL_PREFIX, SortOrder, SortResult, hash_key};
use spilljoin_storage::OutputFile;

use crate::context::ExecutionContext;
use crate::pipeline::{Downstream, LocalSinks, Operator, PhysicalSink, RowRefSink};
use crate::record::RowRef;
use crate::runtime_filter::{RuntimeFilter, ScanPushdown};
use crate::sort::SortSink;
use crate::write::{MorselEvent, OutputSink, RowWriter};

/// Sorts the keys of `input` by hash, and writes the distinct ones to `file`.
pub(crate) fn write_key_file(
    input: &dyn Operator,
    key: &Key,
    file: OutputFile,
    false_positive_rate: Option<f64>,
    context: &ExecutionContext<'_>,
) -> Result<()> {
    let memory_bytes = context.memory.operator_bytes;
    let sorter =
        context.create_sorter(SortOrder { key_order: KeyOrder::Hash, secondary_sort_key: None }, 1, memory_bytes);
    let pushdown = ScanPushdown::new(KeyOrder::Hash, &context.metrics.root_keys);
    input.execute(&pushdown, Downstream::Records(&SortSink { sorter: &sorter, keeps_unmatched: false }))?;
    let mut sorted = sorter.finish()?;
    context.run_stage("write the keys", None, || {
        // The header holds the totals, so the first pass computes them.
        let (mut key_count, mut key_bytes) = (0, 0);
        let mut saved_parts = key.describe_saved_parts();
        visit_distinct_keys(&mut sorted, memory_bytes, |encoded_key| {
            key_count += 1;
            key_bytes += KeyFileWriter::<OutputFile>::get_stored_bytes(encoded_key);
            if false_positive_rate.is_some() {
                key.find_non_canonical_types(encoded_key, &mut saved_parts);
            }
            context.env.cancellation.check()
        })?;
        let descriptor = KeyDescriptor {
            part_descriptors: saved_parts.iter().map(|part| [part.type_code, part.flags]).collect(),
            rules: encode_match_rules(key.rules()),
        };
        let mut writer = KeyFileWriter::new(file, &descriptor, key_count, key_bytes, false_positive_rate)?;
        visit_distinct_keys(&mut sorted, memory_bytes, |key| writer.push(hash_key(key), key))?;
        *context.metrics.output_row_count.lock() = key_count;
        writer.finish().map(|()| key_count)
    })
}

fn visit_distinct_keys(
    sorted: &mut SortResult<'_>,
    memory_bytes: usize,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut previous_key: Option<Vec<u8>> = None;
    sorted.for_each(memory_bytes, |record| {
        if previous_key.as_deref() == Some(record.key()) {
            return Ok(());
        }
        record.key().clone_into(previous_key.get_or_insert_default());
        visit(record.key())
    })
}

/// Emits, in input order, the rows whose key is in a key file.
pub(crate) struct KeyFileFilterOperator<'a> {
    pub input: Box<dyn Operator + 'a>,
    pub filter: &'a KeyFileFilter,
    pub context: &'a ExecutionContext<'a>,
}

impl Operator for KeyFileFilterOperator<'_> {
    fn execute(&self, pushdown: &ScanPushdown<'_>, downstream: Downstream<'_>) -> Result<()> {
        let keys = self.load_keys().map_err(|error| error.in_file(&self.filter.file_name))?;
        let pushdown = ScanPushdown {
            runtime_filter: Some(&keys),
            keeps_unmatched: false,
            preserves_order: true,
            ..ScanPushdown::new(KeyOrder::Hash, pushdown.metrics)
        };
        let row_count = &self.context.metrics.output_row_count;
        let sink = MembershipSink { keys: &keys, output: downstream.get_row_sink()?, row_count };
        self.input.execute(&pushdown, Downstream::Records(&sink))
    }
}

impl KeyFileFilterOperator<'_> {
    fn load_keys(&self) -> Result<KeyFileContents> {
        let KeyFileFilter { key, recoder, reader, .. } = self.filter;
        let reader = reader.lock().take().ok_or_else(|| Error::internal("a key file was loaded twice"))?;
        let mut unparsed = self.context.metrics.unparsed_saved_keys.lock();
        let recode_key = |saved_key: &[u8], out: &mut Vec<u8>| {
            let Some(recoder) = recoder else {
                out.extend_from_slice(saved_key);
                return Ok(true);
            };
            let is_valid = recoder.recode(saved_key, out)? == KeyStatus::Valid;
            if !is_valid {
                unparsed.add_keys(1, 0, || format!("'{}' is not of the type of --on", key.format_key(saved_key)));
            }
            Ok(is_valid)
        };
        reader.load(&self.context.env.memory_pool, self.context.memory.operator_bytes, hash_key, recode_key)
    }
}

/// Tests every key again, since the scan's runtime filter is approximate and may be bypassed.
struct MembershipSink<'a> {
    keys: &'a KeyFileContents,
    output: &'a OutputSink<'a>,
    row_count: &'a Mutex<u64>,
}

impl PhysicalSink for MembershipSink<'_> {
    fn create_local_sinks(&self, order: Option<Order>) -> Result<LocalSinks<'_>> {
        let create_sink = |writer| LocalMembershipSink { shared: self, writer, may_match: Vec::new(), row_count: 0 };
        Ok(self
            .output
            .create_writers(order.is_some())?
            .into_iter()
            .map(|writer| Box::new(create_sink(writer)) as _)
            .collect())
    }
}

struct LocalMembershipSink<'a> {
    shared: &'a MembershipSink<'a>,
    writer: RowWriter<'a>,
    may_match: Vec<bool>,
    row_count: u64,
}

impl RowRefSink for LocalMembershipSink<'_> {
    fn push_rows<'r>(&mut self, hashes: &[u64], get_row: impl Fn(usize) -> RowRef<'r>) -> Result<()> {
        let keys = self.shared.keys;
        keys.test_membership(hashes, &mut self.may_match);
        for (index, (&hash, &may_match)) in hashes.iter().zip(&self.may_match).enumerate() {
            let row = get_row(index);
            let is_false_positive = || matches!(keys, KeyFileContents::Exact(set) if !set.contains(hash, row.key()));
            if may_match && hash != NULL_PREFIX && !is_false_positive() {
                self.writer.append_row(row.payload_field(0));
                self.row_count += 1;
            }
        }
        self.writer.flush_if_full()
    }

    fn forward_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        self.writer.handle_event(event)
    }

    fn close(self) -> Result<()> {
        *self.shared.row_count.lock() += self.row_count;
        self.writer.close()
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{KeyedTable, Strategy, WriteTarget};

    use crate::Query;
    use crate::test_support::Fixture;

    #[test]
    fn filter_keeps_the_rows_of_the_saved_keys_in_order() {
        let fixture = Fixture::new("k,v\nc,1\nx,2\n,3\na,4\nc,5\n", "k,w\na,1\nc,2\na,3\n,4\n");
        let [left, right] = fixture.inputs.each_ref().map(|input| KeyedTable {
            input,
            keys: "k",
            predicate: None,
            rules: Default::default(),
        });
        let path = fixture.get_path("keys");
        let query = Query::prepare(fixture.settings.clone(), Strategy::Auto, |binder| binder.bind_distinct_keys(right));
        let stats = query.unwrap().run(WriteTarget::KeyFile { path: path.clone(), false_positive_rate: None }).unwrap();
        assert_eq!(stats.rows_out, 2);
        let (rows, stats) = fixture.run(Strategy::Auto, |binder| binder.bind_key_file_filter(left, &path)).unwrap();
        assert_eq!((rows, stats.rows_out), (["c,1", "a,4", "c,5"].map(String::from).into(), 3));
    }
}
