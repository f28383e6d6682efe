//! One version of a table: its metadata, and the replay of its log.

use std::path::Path;
use std::sync::Arc;

use delta_kernel::engine_data::FilteredRowVisitor;
use delta_kernel::scan::StatsOptions;
use delta_kernel::schema::{PrimitiveType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, SnapshotRef};
use spilljoin_common::{Error, Reservation, Result, format_for_message};
use spilljoin_storage::{RuntimeEnv, format_location};
use spilljoin_types::SchemaField;

use crate::deletion_vector::DeletionVector;
use crate::engine::LogEngine;
use crate::error::{catch_panic, create_log_error, create_unsupported_error};
use crate::file_entry::{EntryVisitor, FileEntry, SnapshotFile};
use crate::log_store::LogStore;
use crate::replay_memory::ResidentMemory;
use crate::schema::convert_fields;
use crate::{LOG_DIRECTORY, LOG_PURPOSE, ROOT_URL};

const MAX_READER_VERSION: i32 = 3;
/// The reader features that are implemented, each also with the suffix `-preview`. The kernel accepts others, which
/// change how data files are read.
const READER_FEATURES: [&str; 8] = [
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantType",
];
/// The kernel keeps the schema as text, as a logical schema and as a physical one. This is their memory as a multiple of
/// the text.
const SCHEMA_EXPANSION: usize = 12;

/// The metadata of a table at one version.
pub struct Snapshot {
    snapshot: SnapshotRef,
    store: Arc<LogStore>,
    partition_columns: Vec<usize>,
    /// It holds the reservation for the log files that `snapshot` lists.
    _engine: LogEngine,
    _schema_reservation: Reservation,
}

impl Snapshot {
    /// Reads the metadata of the table at `root`, at `version` or else at its latest.
    pub fn open(root: &Path, version: Option<u64>, env: &RuntimeEnv) -> Result<Self> {
        let store = Arc::new(LogStore::new(root, env)?);
        run_operation(&store, |engine| {
            let snapshot = load_snapshot(version, engine)?;
            let configuration = snapshot.table_configuration();
            let schema_bytes = SCHEMA_EXPANSION * configuration.metadata().schema_string().len();
            let schema_reservation = env.memory_pool.reserve(schema_bytes, LOG_PURPOSE)?;
            check_protocol(&snapshot)?;
            let schema = snapshot.schema();
            let find_column = |name: &String| {
                let index = schema.fields().position(|field| field.name() == name && get_primitive(field).is_some());
                let name = format_for_message(name);
                index
                    .ok_or_else(|| create_log_error(format!("the schema has no primitive partition column \"{name}\"")))
            };
            Ok(Self {
                partition_columns: configuration
                    .logical_partition_columns()
                    .iter()
                    .map(find_column)
                    .collect::<Result<_>>()?,
                snapshot,
                store: store.clone(),
                _engine: engine.clone(),
                _schema_reservation: schema_reservation,
            })
        })
    }

    /// Returns the version of the table.
    pub fn version(&self) -> u64 {
        self.snapshot.version()
    }

    /// Returns the reservation that must be kept for as long as the job runs.
    pub fn resident_memory(&self) -> &ResidentMemory {
        &self.store.resident_memory
    }

    /// Returns the index of each partition column.
    pub fn partition_columns(&self) -> &[usize] {
        &self.partition_columns
    }

    /// Returns the columns. The log supplies the partition columns, even if a data file has them too.
    pub fn build_fields(&self) -> Result<Vec<SchemaField>> {
        let mut fields = convert_fields(&self.snapshot.schema(), self.get_mapping_mode(), 0)?;
        self.partition_columns.iter().for_each(|index| fields[*index].physical_name = None);
        Ok(fields)
    }

    /// Replays the log, and passes each data file to `visit`, with the bounds of the columns at `bounded_columns`.
    pub fn visit_files(
        &self,
        bounded_columns: &[usize],
        visit: &mut dyn FnMut(FileEntry<'_>) -> Result<()>,
    ) -> Result<()> {
        let (schema, mode) = (self.snapshot.schema(), self.get_mapping_mode());
        let fields = Vec::from_iter(schema.fields());
        let describe_column = |index: usize| {
            let field = *fields.get(index)?;
            Some((field.name().as_str(), field.physical_name(mode), get_primitive(field)?))
        };
        let stored_columns = bounded_columns.iter().filter(|index| !self.partition_columns.contains(index));
        let mut visitor = EntryVisitor {
            root: &self.store.root,
            partition_fields: self.partition_columns.iter().filter_map(|index| describe_column(*index)).collect(),
            bounded_columns: stored_columns
                .filter_map(|&index| describe_column(index).map(|(_, name, primitive)| (name, (index, primitive))))
                .collect(),
            visit,
            result: Ok(()),
        };
        let statistics =
            if visitor.bounded_columns.is_empty() { StatsOptions::none() } else { StatsOptions::json_only() };
        run_operation(&self.store, |engine| {
            let scan = self.snapshot.clone().scan_builder().with_stats(statistics).without_row_transforms().build();
            for batch in scan.and_then(|scan| scan.scan_metadata(engine)).map_err(convert_kernel_error)? {
                let batch = batch.map_err(convert_kernel_error)?;
                visitor.visit_rows_of(&batch.scan_files).map_err(create_log_error)?;
                visitor.result.clone()?;
            }
            Ok(())
        })
    }

    /// Returns the deletion vector of each of `files` that has deleted rows.
    pub fn read_deletion_vectors(&self, files: &[SnapshotFile]) -> Result<Vec<Option<DeletionVector>>> {
        let mut descriptors = Vec::from_iter(
            files.iter().enumerate().filter_map(|(index, file)| Some((index, file.descriptor.as_ref()?))),
        );
        // In this order, a file of several vectors is read once.
        descriptors.sort_by_key(|(_, descriptor)| &descriptor.path_or_inline_dv);
        let (root_url, env) = (self.snapshot.table_root(), &self.store.env);
        run_operation(&self.store, |engine| {
            let mut vectors = Vec::from_iter(files.iter().map(|_| None));
            for (index, descriptor) in descriptors {
                env.cancellation.check()?;
                let vector = DeletionVector::read(descriptor, root_url, engine, &env.memory_pool)
                    .map_err(|error| error.in_file(format_location(&files[index].path)))?;
                vectors[index] = Some(vector).filter(|vector| vector.count_rows() > 0);
            }
            Ok(vectors)
        })
    }

    fn get_mapping_mode(&self) -> ColumnMappingMode {
        self.snapshot.table_configuration().column_mapping_mode()
    }
}

/// Runs `operation` with a new engine. An error that names no file gets the name of the table.
fn run_operation<T>(store: &Arc<LogStore>, operation: impl FnOnce(&LogEngine) -> Result<T>) -> Result<T> {
    let result = LogEngine::new(store).and_then(|engine| {
        let result = catch_panic(|| operation(&engine));
        engine.check_failure().and(result)
    });
    store.trim_cache();
    result.map_err(|error| error.in_file(format_location(&store.root)))
}

fn get_primitive(field: &StructField) -> Option<&PrimitiveType> {
    field.data_type().as_primitive_opt()
}

fn load_snapshot(version: Option<u64>, engine: &LogEngine) -> Result<SnapshotRef> {
    let mut builder = delta_kernel::Snapshot::builder_for(ROOT_URL);
    if let Some(version) = version {
        builder = builder.at_version(version);
    }
    let error = match builder.build(engine) {
        Ok(snapshot) => return Ok(snapshot),
        Err(error) => error,
    };
    engine.check_failure()?;
    check_reader_version(engine.get_reader_version())?;
    let Some(versions) = engine.find_versions()? else {
        return Err(create_log_error("it has no commit").remedy(format!("restore or remove {LOG_DIRECTORY}")));
    };
    match version {
        Some(version) if !versions.contains(&version) => Err(Error::data(format!(
            "the Delta Lake table has no version {version}"
        ))
        .remedy(format!("pass a --table-version from {} to {}", versions.start(), versions.end()))),
        _ => Err(convert_kernel_error(error)),
    }
}

fn convert_kernel_error(error: delta_kernel::Error) -> Error {
    match error {
        delta_kernel::Error::Kernel(KernelError::Unsupported(cause)) => {
            create_unsupported_error(format!("an unknown protocol ({cause})"))
        }
        error => create_log_error(error),
    }
}

fn check_reader_version(version: i32) -> Result<()> {
    if version > MAX_READER_VERSION {
        return Err(create_unsupported_error(format!("reader version {version}")));
    }
    Ok(())
}

fn check_protocol(snapshot: &SnapshotRef) -> Result<()> {
    let protocol = snapshot.table_configuration().protocol();
    check_reader_version(protocol.min_reader_version())?;
    let mut features = protocol.reader_features().unwrap_or_default().iter().map(ToString::to_string);
    match features.find(|name| !READER_FEATURES.contains(&name.strip_suffix("-preview").unwrap_or(name))) {
        Some(name) => Err(create_unsupported_error(format!("the reader feature '{name}'"))),
        None => Ok(()),
    }
}
