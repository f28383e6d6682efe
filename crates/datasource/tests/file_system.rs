//! Tests that tables are read and written only through the `FileSystem` trait, using an in-memory object store.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::{CancellationToken, FaultInjector, MIB, Operation, Result};
use spilljoin_datasource::{WriteOptions, create_sink, open_table};
use spilljoin_storage::{
    DirectoryEntry, EntryFilter, FileId, FileStatus, FileSystem, FileVersion, InputFile, OutputFile, OutputTarget,
    ReadableFile, RuntimeEnv, WritableFile,
};
use spilljoin_types::{Column, DataType, NO_WAIT, ReadOptions, ScanRequest, Value};

/// Immutable objects by path. A directory is any prefix of a path.
#[derive(Clone, Debug, Default)]
struct MemoryFileSystem(Arc<Mutex<BTreeMap<PathBuf, Object>>>);

#[derive(Clone, Debug)]
struct Object {
    bytes: Arc<[u8]>,
    version: FileVersion,
}

#[derive(Debug)]
struct Upload {
    file_system: MemoryFileSystem,
    target: OutputTarget,
    bytes: Mutex<Vec<u8>>,
}

impl FileSystem for MemoryFileSystem {
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Ok(Box::new(self.0.lock().get(path).cloned().ok_or(io::ErrorKind::NotFound)?))
    }

    fn create(&self, path: &Path, _cancellation: &CancellationToken) -> io::Result<Box<dyn WritableFile>> {
        let replaced_file_id = self.0.lock().get(path).map(|object| object.version.id);
        let target = OutputTarget { path: Some(path.to_owned()), replaced_file_id, is_staged: true };
        Ok(Box::new(Upload { file_system: self.clone(), target, bytes: Mutex::default() }))
    }

    fn list<'a>(
        &'a self,
        directory: &'a Path,
        filter: EntryFilter<'a>,
    ) -> Box<dyn Iterator<Item = Result<DirectoryEntry>> + 'a> {
        let objects = self.0.lock();
        let is_listed = |path: &&Path| {
            let Ok(relative_path) = path.strip_prefix(directory) else { return false };
            *path != directory && relative_path.iter().zip(1..).all(|(name, depth)| filter(depth, name))
        };
        let paths: BTreeSet<_> = objects.keys().flat_map(|path| path.ancestors()).filter(is_listed).collect();
        let create_entry = |path: &Path| {
            Ok(DirectoryEntry { path: path.into(), is_directory: !objects.contains_key(path), version: None })
        };
        Box::new(Vec::from_iter(paths.into_iter().map(create_entry)).into_iter())
    }

    fn get_status(&self, path: &Path) -> Option<FileStatus> {
        let objects = self.0.lock();
        match objects.get(path) {
            Some(object) => Some(FileStatus::File(object.version)),
            None => objects.keys().any(|key| key.starts_with(path)).then_some(FileStatus::Directory),
        }
    }
}

impl ReadableFile for Object {
    fn version(&self) -> Option<FileVersion> {
        Some(self.version)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.bytes.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

impl WritableFile for Upload {
    fn target(&self) -> &OutputTarget {
        &self.target
    }

    fn append(&self, bytes: &[u8], _cancellation: &CancellationToken) -> io::Result<()> {
        self.bytes.lock().extend_from_slice(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn commit(&self) -> io::Result<()> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let bytes: Arc<[u8]> = self.bytes.lock()[..].into();
        let version =
            FileVersion { id: FileId(0, NEXT_ID.fetch_add(1, Relaxed)), size: bytes.len() as u64, revision: 0 };
        self.file_system.0.lock().insert(self.target.path.clone().unwrap(), Object { bytes, version });
        Ok(())
    }

    fn abort(&self) -> io::Result<()> {
        self.file_system.0.lock().remove(self.target.path.as_ref().unwrap());
        Ok(())
    }
}

fn create_env() -> RuntimeEnv {
    RuntimeEnv { file_system: Arc::new(MemoryFileSystem::default()), ..RuntimeEnv::with_memory(32 * MIB) }
}

/// Returns a copy of `env` in which the occurrence of `operation` at `index` fails.
fn inject_fault(env: &RuntimeEnv, operation: Operation, index: usize) -> RuntimeEnv {
    let count = AtomicUsize::new(0);
    let faults = FaultInjector::fail_when(move |other| other == operation && count.fetch_add(1, Relaxed) == index);
    RuntimeEnv { faults, ..env.clone() }
}

/// Writes a table of one row with the column `id`.
fn write_table(path: &str, id: i64, env: &RuntimeEnv) -> Result<()> {
    let options = WriteOptions::new(MIB);
    let sink = create_sink(Path::new(path), &[Column::new("id", DataType::Int)], &options, env)?;
    let file = OutputFile::create(Path::new(path), env)?;
    sink.open(file.clone());
    let mut row = Vec::new();
    sink.encoding().push_value(&Value::Int(id), &mut row);
    sink.encoding().end_row(0, &mut row);
    let mut writer = sink.create_writer(true)?;
    writer.push_rows(&row, NO_WAIT)?;
    writer.close()?;
    sink.finish()?;
    OutputFile::commit(&[file])
}

/// Returns all values of the table in row-major order, each followed by a space.
fn read_table(path: &str, env: &RuntimeEnv) -> Result<String> {
    let table = open_table(&ReadOptions { input: path.into(), ..ReadOptions::default() }, env)?;
    let request = ScanRequest::new(vec![true; table.columns().len()], 4096);
    let mut reader = table.scan(&request)?.create_reader()?;
    let mut text = Vec::new();
    while let Some(batch) = reader.next_batch()? {
        for row in 0..batch.row_count() {
            for column in 0..table.columns().len() {
                batch.get_value(row, column).push_text(&mut text);
                text.push(b' ');
            }
        }
    }
    Ok(String::from_utf8(text).unwrap())
}

#[test]
fn partitioned_table_round_trips_in_every_format() {
    for extension in ["csv", "csv.gz", "jsonl", "jsonl.zst", "parquet"] {
        let env = create_env();
        for (name, id) in [("day=1/a", 10), ("day=2/b", 20), ("_temporary/c", 30)] {
            write_table(&format!("mem://bucket/t/{name}.{extension}"), id, &env).unwrap();
        }
        assert_eq!(read_table("mem://bucket/t", &env).unwrap(), "10 1 20 2 ", "{extension}");
        assert_eq!(read_table("mem://bucket/t/*/b.*", &env).unwrap(), "20 2 ", "{extension}");
        assert_eq!(read_table(&format!("mem://bucket/t/day=1/a.{extension}"), &env).unwrap(), "10 ");
    }
}

#[test]
fn table_formats_are_detected() {
    for (metadata_file, expected) in [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg")] {
        let env = create_env();
        write_table(&format!("mem://bucket/t/{metadata_file}"), 1, &env).unwrap();
        assert!(read_table("mem://bucket/t", &env).unwrap_err().to_string().contains(expected));
    }
}

#[test]
fn replaced_object_is_detected() {
    let env = create_env();
    write_table("mem://t.csv", 1, &env).unwrap();
    let mut file = InputFile::open(Path::new("mem://t.csv"), &env).unwrap();
    file.close();
    file.check_unchanged().unwrap();
    write_table("mem://t.csv", 2, &env).unwrap();
    for error in [file.check_unchanged().unwrap_err(), file.reopen().unwrap_err()] {
        assert!(error.to_string().contains("the file changed"), "{error}");
    }
}

#[test]
fn faults_are_injected_into_every_operation() {
    let env = create_env();
    for operation in [Operation::Open, Operation::Write, Operation::Sync, Operation::Rename] {
        assert!(write_table("mem://t.csv", 1, &inject_fault(&env, operation, 0)).is_err(), "{operation:?}");
        assert_eq!(env.file_system.get_status(Path::new("mem://t.csv")), None);
    }
    write_table("mem://t.csv", 1, &env).unwrap();
    for operation in [Operation::Open, Operation::Read] {
        assert!(read_table("mem://t.csv", &inject_fault(&env, operation, 0)).is_err(), "{operation:?}");
    }
}

#[test]
fn failed_commit_aborts_the_earlier_outputs() {
    let env = inject_fault(&create_env(), Operation::Rename, 1);
    let outputs = ["mem://bucket/a", "mem://bucket/b"].map(|path| OutputFile::create(Path::new(path), &env).unwrap());
    assert_eq!(OutputFile::commit(&outputs).unwrap_err().file(), Some("mem://bucket/b"));
    assert_eq!(env.file_system.get_status(Path::new("mem://bucket")), None);
}
