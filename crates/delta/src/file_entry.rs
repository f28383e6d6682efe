//! Reads the `add` actions that log replay selects.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use delta_kernel::KernelResult;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::engine_data::{FilteredRowVisitor, GetData, RowIndexIterator, TypedGetData};
use delta_kernel::expressions::{ColumnName, Scalar};
use delta_kernel::schema::{DataType, MapType, PrimitiveType};
use spilljoin_common::{Result, format_for_message};
use spilljoin_types::{ColumnBounds, Value};

use crate::error::create_log_error;
use crate::location::resolve_uri;
use crate::statistics::{BoundedColumns, parse_bounds};

/// What the log says of one data file of a snapshot.
pub struct FileEntry<'a> {
    /// The value of each of [`Snapshot::partition_columns`](crate::Snapshot::partition_columns).
    pub partition_values: Vec<Value<'a>>,
    /// The index and the bounds of each requested column that has sound statistics, sorted by index.
    pub bounds: Vec<(usize, ColumnBounds<'a>)>,
    root: &'a Path,
    uri: &'a str,
    size: Option<u64>,
    descriptor: Option<DeletionVectorDescriptor>,
}

impl FileEntry<'_> {
    /// Returns the location of the file and of its deletion vector.
    pub fn resolve_file(&self) -> Result<SnapshotFile> {
        Ok(SnapshotFile {
            path: resolve_uri(self.root, self.uri)?,
            size: self.size,
            descriptor: self.descriptor.clone(),
        })
    }
}

/// A data file of a snapshot.
pub struct SnapshotFile {
    /// Its path in the job's file system.
    pub path: PathBuf,
    /// Its size in bytes, if the log has a valid one.
    pub size: Option<u64>,
    pub(crate) descriptor: Option<DeletionVectorDescriptor>,
}

impl SnapshotFile {
    /// Returns the heap memory of the reference to its deletion vector, which may contain the vector.
    pub fn get_descriptor_bytes(&self) -> usize {
        self.descriptor.as_ref().map_or(0, |descriptor| descriptor.path_or_inline_dv.len())
    }
}

/// A partition column: its logical name, its physical name and its type.
pub(crate) type PartitionField<'a> = (&'a str, &'a str, &'a PrimitiveType);

/// Passes each selected row of the kernel's scan metadata to `visit`.
pub(crate) struct EntryVisitor<'a> {
    pub root: &'a Path,
    pub partition_fields: Vec<PartitionField<'a>>,
    pub bounded_columns: BoundedColumns<'a>,
    pub visit: &'a mut dyn FnMut(FileEntry<'_>) -> Result<()>,
    /// The outcome of the last batch, since the kernel's visitors can return only its own errors.
    pub result: Result<()>,
}

/// The columns that [`EntryVisitor`] reads, in the order of the kernel's schema.
static COLUMNS: LazyLock<(Vec<ColumnName>, Vec<DataType>)> = LazyLock::new(|| {
    let columns: [(&[&str], DataType); _] = [
        (&["path"], DataType::STRING),
        (&["size"], DataType::LONG),
        (&["stats"], DataType::STRING),
        (&["deletionVector", "storageType"], DataType::STRING),
        (&["deletionVector", "pathOrInlineDv"], DataType::STRING),
        (&["deletionVector", "offset"], DataType::INTEGER),
        (&["deletionVector", "sizeInBytes"], DataType::INTEGER),
        (&["deletionVector", "cardinality"], DataType::LONG),
        (&["fileConstantValues", "partitionValues"], MapType::new(DataType::STRING, DataType::STRING, true).into()),
    ];
    columns.into_iter().map(|(path, data_type)| (ColumnName::new(path.iter().copied()), data_type)).unzip()
});

impl FilteredRowVisitor for EntryVisitor<'_> {
    fn selected_column_names_and_types(&self) -> (&'static [ColumnName], &'static [DataType]) {
        (&COLUMNS.0, &COLUMNS.1)
    }

    fn visit_filtered<'a>(
        &mut self,
        getters: &[&'a dyn GetData<'a>],
        mut rows: RowIndexIterator<'_>,
    ) -> KernelResult<()> {
        self.result = rows.try_for_each(|row| self.visit_row(getters, row));
        Ok(())
    }
}

impl EntryVisitor<'_> {
    fn visit_row<'a>(&mut self, getters: &[&'a dyn GetData<'a>], row: usize) -> Result<()> {
        let [path, size, statistics, descriptor @ .., partition_map] = getters else {
            return Err(create_log_error("the kernel returned too few columns"));
        };
        let Some(uri) = path.get_str(row, "path").map_err(create_log_error)? else { return Ok(()) };
        let partition_map = partition_map.get_map(row, "partitionValues").map_err(create_log_error)?;
        let parse_value = |&(name, physical_name, primitive): &PartitionField<'_>| {
            let text = partition_map.as_ref().and_then(|map| map.get(physical_name)).unwrap_or_default();
            parse_partition_value(text, primitive).ok_or_else(|| {
                let [text, name, uri] = [text, name, uri].map(format_for_message);
                create_log_error(format!("partition column \"{name}\" of {uri} is '{text}', which is not {primitive}"))
            })
        };
        let statistics = statistics.get_str(row, "stats").map_err(create_log_error)?;
        let entry = FileEntry {
            partition_values: self.partition_fields.iter().map(parse_value).collect::<Result<_>>()?,
            bounds: statistics.and_then(|json| parse_bounds(json, &self.bounded_columns)).unwrap_or_default(),
            root: self.root,
            uri,
            size: size.get_long(row, "size").map_err(create_log_error)?.and_then(|size| size.try_into().ok()),
            descriptor: read_descriptor(descriptor, row).map_err(create_log_error)?,
        };
        (self.visit)(entry)
    }
}

fn read_descriptor<'a>(getters: &[&'a dyn GetData<'a>], row: usize) -> KernelResult<Option<DeletionVectorDescriptor>> {
    let Some(storage_type) = getters[0].get_str(row, "storageType")? else { return Ok(None) };
    let location: &str = getters[1].get(row, "pathOrInlineDv")?;
    let offset = getters[2].get_int(row, "offset")?;
    let (size, cardinality) = (getters[3].get(row, "sizeInBytes")?, getters[4].get(row, "cardinality")?);
    DeletionVectorDescriptor::try_new(storage_type.parse()?, location, offset, size, cardinality).map(Some)
}

/// Returns the value that `text` serializes. The empty string is null in every type, and a timestamp without an offset is
/// in UTC.
fn parse_partition_value<'a>(text: &'a str, primitive: &PrimitiveType) -> Option<Value<'a>> {
    let to_timestamp = |micros: i64, zoned| Value::Timestamp { nanos: i128::from(micros) * 1000, zoned };
    Some(match primitive.parse_scalar(text).ok()? {
        Scalar::Null(_) => Value::Null,
        Scalar::String(_) => Value::text(text.as_bytes()),
        Scalar::Binary(_) => Value::Binary(text.as_bytes()),
        Scalar::Long(number) => Value::Int(number),
        Scalar::Integer(number) => Value::Int(number.into()),
        Scalar::Short(number) => Value::Int(number.into()),
        Scalar::Byte(number) => Value::Int(number.into()),
        Scalar::Float(number) => Value::Float32(number),
        Scalar::Double(number) => Value::Float(number),
        Scalar::Boolean(is_true) => Value::Bool(is_true),
        Scalar::Date(days) => Value::Date(days),
        Scalar::Timestamp(micros) => to_timestamp(micros, true),
        Scalar::TimestampNtz(micros) => to_timestamp(micros, false),
        Scalar::Decimal(decimal) => Value::Decimal { units: decimal.bits(), scale: decimal.scale() },
        _ => return None,
    })
}
