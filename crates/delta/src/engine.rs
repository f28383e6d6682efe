//! A synchronous, read-only engine for the kernel. One engine serves one operation, and holds its reservations.

use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use bytes::Bytes;
use delta_kernel::arrow::array::{AsArray, RecordBatch};
use delta_kernel::arrow::datatypes::Int32Type;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine::arrow_expression::ArrowEvaluationHandler;
use delta_kernel::engine::parse_json;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize, FileSlice, JsonHandler,
    KernelError, KernelResult, KernelResultIterator, ParquetFooter, ParquetHandler, PredicateRef, StorageHandler,
};
use parking_lot::Mutex;
use spilljoin_common::{Error, ErrorKind, Reservation, Result};
use spilljoin_storage::FileStatus;
use url::Url;

use crate::checkpoint_reader::{CheckpointReader, read_schema};
use crate::json_reader::JsonReader;
use crate::location::resolve_uri;
use crate::log_store::{LogFile, LogStore};
use crate::replay_memory::ReplayMemory;
use crate::{LOG_DIRECTORY, LOG_PURPOSE, ROOT_URL};

/// The memory of a listed log file, here and in the kernel.
const LISTED_FILE_BYTES: usize = 768;
/// The number of digits with which the name of a log file starts.
const VERSION_DIGITS: usize = 20;
/// The optional file that names the latest checkpoint.
const CHECKPOINT_HINT: &str = "_last_checkpoint";
/// The size of a commit that was listed without one. The kernel compares sizes only with zero.
const UNKNOWN_SIZE: u64 = 1;

#[derive(Clone)]
pub(crate) struct LogEngine(Arc<EngineState>);

struct EngineState {
    store: Arc<LogStore>,
    /// Covers what the kernel keeps of listings.
    listing_reservation: Mutex<Reservation>,
    replay_memory: Mutex<ReplayMemory>,
    reader_version: AtomicI32,
    /// The first error of a handler, of which the kernel would keep only the text.
    failure: Mutex<Option<Error>>,
    /// The last file that was read whole. The kernel reads one for each of the deletion vectors in it.
    last_file: Mutex<Option<(PathBuf, Bytes)>>,
}

impl LogEngine {
    pub fn new(store: &Arc<LogStore>) -> Result<Self> {
        Ok(Self(Arc::new(EngineState {
            store: store.clone(),
            listing_reservation: Mutex::new(store.env.memory_pool.reserve(0, LOG_PURPOSE)?),
            replay_memory: Mutex::new(ReplayMemory::new(&store.resident_memory, &store.env.memory_pool)?),
            reader_version: AtomicI32::new(0),
            failure: Mutex::default(),
            last_file: Mutex::default(),
        })))
    }

    /// Returns the error of a handler, which takes precedence over any result of the kernel.
    pub fn check_failure(&self) -> Result<()> {
        self.0.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// Returns the highest reader version that was read, even if the kernel rejected its `protocol` action.
    pub fn get_reader_version(&self) -> i32 {
        self.0.reader_version.load(Relaxed)
    }

    /// Returns the versions from the first that has a full state, as commit 0 or a checkpoint, to the latest.
    pub fn find_versions(&self) -> Result<Option<RangeInclusive<u64>>> {
        let log_url = Url::parse(&format!("{ROOT_URL}{LOG_DIRECTORY}/")).map_err(Error::wrap_internal)?;
        let (mut first_version, mut versions) = (None, None::<RangeInclusive<u64>>);
        for file in self.list_log_files(&log_url, None)? {
            let Some((digits, extension)) = get_file_name(&file.location).split_once('.') else { continue };
            let Some(version) = digits.parse().ok().filter(|_| digits.len() == VERSION_DIGITS) else { continue };
            first_version = first_version.or((version == 0 || extension.starts_with("checkpoint.")).then_some(version));
            versions = Some(first_version.unwrap_or(version)..=version);
        }
        Ok(versions)
    }

    fn record_failure(&self, error: Error) -> KernelError {
        KernelError::generic(self.0.failure.lock().get_or_insert(error).to_string())
    }

    fn inspect_batch(&self, batch: &RecordBatch) -> Result<()> {
        self.0.reader_version.fetch_max(find_reader_version(batch).unwrap_or(0), Relaxed);
        self.0.replay_memory.lock().add_batch(batch)
    }

    /// Returns the commits and checkpoints whose names are after that of `start` and before that of `end`, sorted.
    ///
    /// Checksum files and log compactions are optional, and are left out.
    fn list_log_files(&self, start: &Url, end: Option<&Url>) -> Result<Vec<FileMeta>> {
        let LogStore { root, env, .. } = &*self.0.store;
        let (start_name, end_name) = (get_file_name(start), end.map(get_file_name));
        let is_listed = |depth: usize, name: &OsStr| {
            let is_in_range = |name: &str| name > start_name && end_name.is_none_or(|end_name| name < end_name);
            depth == 1 && name.to_str().is_some_and(|name| is_log_file(name) && is_in_range(name))
        };
        let (mut files, mut reservation) = (Vec::new(), self.0.listing_reservation.lock());
        for entry in env.file_system.list(&root.join(LOG_DIRECTORY), &is_listed) {
            env.cancellation.check()?;
            let entry = entry?;
            let Some(name) = entry.path.file_name().and_then(OsStr::to_str).filter(|_| !entry.is_directory) else {
                continue;
            };
            let listing_bytes = reservation.bytes() + LISTED_FILE_BYTES;
            reservation.grow_to(listing_bytes, LOG_PURPOSE)?;
            // The kernel skips an empty checkpoint, which a writer that crashed can leave.
            let size = match entry.version {
                Some(version) => version.size,
                None if name.contains(".checkpoint.")
                    && let Some(FileStatus::File(version)) = env.file_system.get_status(&entry.path) =>
                {
                    version.size
                }
                None => UNKNOWN_SIZE,
            };
            files.push(FileMeta::new(start.join(name).map_err(Error::wrap_internal)?, 0, size));
        }
        files.sort_unstable();
        Ok(files)
    }

    fn read_whole_file(&self, url: &Url) -> Result<Bytes> {
        let path = resolve_uri(&self.0.store.root, url.as_str())?;
        let mut last_file = self.0.last_file.lock();
        let bytes = match last_file.take().filter(|(last_path, _)| *last_path == path) {
            Some((_, bytes)) => bytes,
            None => self.0.store.read_file(&path)?,
        };
        Ok(last_file.insert((path, bytes)).1.clone())
    }

    fn open_log_file(&self, file: &FileMeta) -> Result<LogFile> {
        self.0.store.open_file(&resolve_uri(&self.0.store.root, file.location.as_str())?)
    }

    /// Returns the batches of `files` in order. Only one file is open at a time, in a reader that `create_reader` makes.
    fn read_batches<R: Send + 'static>(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        create_reader: fn(LogFile, String, &SchemaRef) -> Result<R>,
        read_batch: fn(&mut R) -> Result<Option<ArrowEngineData>>,
    ) -> FileDataReadResultIterator {
        let (engine, mut files, mut current) = (self.clone(), Vec::from(files).into_iter(), None::<(R, String)>);
        let mut read_next_batch = move |engine: &Self| loop {
            if let Some((reader, name)) = &mut current
                && let Some(batch) = read_batch(reader).map_err(|error| error.in_file(&*name))?
            {
                engine.inspect_batch(batch.record_batch())?;
                return Ok(Some(batch));
            }
            current = None;
            let Some(file) = files.next() else { return Ok(None) };
            let log_file = engine.open_log_file(&file)?;
            let name = log_file.name().to_owned();
            let reader =
                create_reader(log_file, file.location.into(), &schema).map_err(|error| error.in_file(&name))?;
            current = Some((reader, name));
        };
        Box::new(std::iter::from_fn(move || {
            let batch = engine.check_failure().and_then(|()| read_next_batch(&engine)).transpose()?;
            Some(batch.map(|batch| Box::new(batch) as _).map_err(|error| engine.record_failure(error)))
        }))
    }
}

fn get_file_name(url: &Url) -> &str {
    url.path().rsplit('/').next().unwrap_or_default()
}

fn is_log_file(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        && (name.ends_with(".json") || name.ends_with(".parquet"))
        && !name.contains(".compacted.")
}

/// Returns the highest reader version among the `protocol` actions of `batch`.
fn find_reader_version(batch: &RecordBatch) -> Option<i32> {
    let versions = batch.column_by_name("protocol")?.as_struct_opt()?.column_by_name("minReaderVersion")?;
    versions.as_primitive_opt::<Int32Type>()?.iter().flatten().max()
}

fn reject_operation<T>(name: &str) -> KernelResult<T> {
    Err(KernelError::unsupported(format!("the engine that reads the log has no {name} operation")))
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        Arc::new(ArrowEvaluationHandler)
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        Arc::new(self.clone())
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl StorageHandler for LogEngine {
    fn list_from(&self, start: &Url, end: Option<&Url>) -> KernelResult<Box<dyn KernelResultIterator<FileMeta>>> {
        let files = self.list_log_files(start, end).map_err(|error| self.record_failure(error))?;
        Ok(Box::new(files.into_iter().map(Ok)))
    }

    fn read_files(&self, slices: Vec<FileSlice>) -> KernelResult<Box<dyn KernelResultIterator<Bytes>>> {
        let engine = self.clone();
        Ok(Box::new(slices.into_iter().map(move |(url, range)| match (engine.read_whole_file(&url), range) {
            (Ok(bytes), None) => Ok(bytes),
            (Ok(_), Some(_)) => reject_operation("range read"),
            // Without the hint the kernel lists the whole log, which reports a store that really fails.
            (Err(error), _) if error.kind() == ErrorKind::Io && get_file_name(&url) == CHECKPOINT_HINT => {
                Err(KernelError::FileNotFound(url.into()))
            }
            (Err(error), _) => Err(engine.record_failure(error)),
        })))
    }

    fn head(&self, url: &Url) -> KernelResult<FileMeta> {
        let file = FileMeta::new(url.clone(), 0, UNKNOWN_SIZE);
        let size = self.open_log_file(&file).map_err(|error| self.record_failure(error))?.size();
        Ok(FileMeta { size, ..file })
    }

    fn copy_atomic(&self, _source: &Url, _destination: &Url) -> KernelResult<()> {
        reject_operation("copy")
    }

    fn put(&self, _url: &Url, _data: Bytes, _overwrites: bool) -> KernelResult<()> {
        reject_operation("put")
    }

    fn delete(&self, _url: &Url) -> KernelResult<()> {
        reject_operation("delete")
    }
}

impl JsonHandler for LogEngine {
    fn parse_json(&self, strings: Box<dyn EngineData>, schema: SchemaRef) -> KernelResult<Box<dyn EngineData>> {
        parse_json(strings, schema)
    }

    fn read_json_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        Ok(self.read_batches(files, schema, JsonReader::new, JsonReader::read_batch))
    }

    fn write_json_file(
        &self,
        _url: &Url,
        _data: Box<dyn KernelResultIterator<FilteredEngineData> + '_>,
        _overwrites: bool,
    ) -> KernelResult<FileSize> {
        reject_operation("write")
    }
}

impl ParquetHandler for LogEngine {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        Ok(self.read_batches(files, schema, CheckpointReader::new, CheckpointReader::read_batch))
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let schema =
            self.open_log_file(file).and_then(|file| read_schema(&file).map_err(|error| error.in_file(file.name())));
        Ok(ParquetFooter { schema: schema.map_err(|error| self.record_failure(error))? })
    }

    fn write_parquet_file(
        &self,
        _url: Url,
        _data: Box<dyn KernelResultIterator<Box<dyn EngineData>>>,
    ) -> KernelResult<FileSize> {
        reject_operation("write")
    }
}
