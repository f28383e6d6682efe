//! `--validate`: sorts the keys of one join input as they pass, and reports adjacent duplicates.

use spilljoin_common::{Error, Result};
use spilljoin_expr::Key;
use spilljoin_planner::{Order, RowIdField, is_null_key};
use spilljoin_sort::{ExternalSorter, LocalSorter, SortOrder};
use spilljoin_types::{Record, push_length_prefixed};

use crate::context::ExecutionContext;
use crate::pipeline::{LocalSink, LocalSinks, PhysicalSink};
use crate::record::RecordBuffer;
use crate::write::MorselEvent;

pub(crate) struct UniquenessValidator<'a> {
    context: &'a ExecutionContext<'a>,
    key: &'a Key,
    row_id_field: RowIdField,
    /// Sorts records of a key and a row ID.
    sorter: ExternalSorter<'a>,
    memory_bytes: usize,
}

impl<'a> UniquenessValidator<'a> {
    /// Creates a validator that `sink_count` local sinks feed.
    pub fn new(
        context: &'a ExecutionContext<'a>,
        key: &'a Key,
        row_id_field: RowIdField,
        sink_count: usize,
        memory_bytes: usize,
    ) -> Self {
        let order = SortOrder { key_order: context.hash_order, secondary_sort_key: Some(0) };
        let sorter = ExternalSorter::new(
            &context.spill_manager,
            order,
            1,
            sink_count,
            context.tuning.limit_table_bytes(memory_bytes),
        );
        Self { context, key, row_id_field, sorter, memory_bytes }
    }

    /// Returns a sink that validates the records and passes them on to `next`.
    pub fn wrap_sink<'s>(&'s self, next: &'s dyn PhysicalSink) -> impl PhysicalSink + use<'a, 's> {
        ValidatingSink { validator: self, next }
    }

    /// Fails if a key occurred twice.
    pub fn finish(self) -> Result<()> {
        let input_index = self.row_id_field.input_index;
        let mut previous: Option<Vec<u8>> = None;
        self.sorter.finish()?.for_each(self.memory_bytes, |record| {
            if let Some(first) = previous.as_deref().map(Record).filter(|first| first.key() == record.key()) {
                let key = self.key.format_key(record.key());
                let second_location = self.context.describe_row(input_index, record.payload_field(0));
                let error = Error::data(format!("--validate found the key {key} here, and again in {second_location}"))
                    .remedy("add the missing part of the key, filter the table, or pick a row with --keep");
                return Err(self.context.add_error_location(error, input_index, first.payload_field(0)));
            }
            record.0.clone_into(previous.get_or_insert_default());
            Ok(())
        })
    }
}

struct ValidatingSink<'s, 'a> {
    validator: &'s UniquenessValidator<'a>,
    next: &'s dyn PhysicalSink,
}

impl PhysicalSink for ValidatingSink<'_, '_> {
    fn create_local_sinks(&self, order: Option<Order>) -> Result<LocalSinks<'_>> {
        let (validator, next_sinks) = (self.validator, self.next.create_local_sinks(order)?);
        let create_sink =
            |(sorter, next)| Box::new(LocalValidatingSink { validator, sorter, next, record: Vec::new() }) as _;
        Ok(validator.sorter.create_local_sorters()?.into_iter().zip(next_sinks).map(create_sink).collect())
    }
}

struct LocalValidatingSink<'s> {
    validator: &'s UniquenessValidator<'s>,
    sorter: LocalSorter<'s, 's>,
    next: Box<dyn LocalSink + 's>,
    record: Vec<u8>,
}

impl LocalSink for LocalValidatingSink<'_> {
    fn push_records(&mut self, records: &RecordBuffer) -> Result<()> {
        let UniquenessValidator { context, row_id_field, .. } = self.validator;
        for (_, record) in records.iter().filter(|(_, record)| !is_null_key(record.key())) {
            self.record.clear();
            Record::begin(record.key(), &mut self.record);
            push_length_prefixed(record.payload_field(row_id_field.field), &mut self.record);
            self.sorter.push(context.hash_order.get_prefix(record.key()), Record(&self.record))?;
        }
        self.next.push_records(records)
    }

    fn handle_event(&mut self, event: MorselEvent<'_>) -> Result<()> {
        self.next.handle_event(event)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sorter.finish()?;
        self.next.finish()
    }
}

/// Discards its records, for a pass that only validates them.
pub(super) struct DiscardSink {
    pub sink_count: usize,
}

impl PhysicalSink for DiscardSink {
    fn create_local_sinks(&self, _: Option<Order>) -> Result<LocalSinks<'_>> {
        Ok((0..self.sink_count).map(|_| Box::new(self) as _).collect())
    }
}

impl LocalSink for &DiscardSink {
    fn push_records(&mut self, _: &RecordBuffer) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy, Validate};

    use crate::test_support::Fixture;

    #[test]
    fn duplicate_key_is_reported_with_both_lines_and_null_keys_are_not() {
        let fixture = Fixture::new("k,v\na,1\n,2\n,3\n", "k\nb\na\nb\n");
        let run = |validate| fixture.try_run_chain(Strategy::Auto, &[Step::on("", "k").with_validate(validate)]);
        assert_eq!(run(Validate::OneToMany).unwrap().0, ["a,1"]);
        let error = run(Validate::ManyToOne).unwrap_err();
        assert!(error.line() == Some(2) && error.to_string().contains("key b here, and again in line 4"), "{error}");
    }
}
