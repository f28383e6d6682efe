//! Corrupt files and failing disks give errors that name the file, and never a panic.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::types::Int32Type;
use arrow_array::{BinaryArray, ListArray, RecordBatch};
use spilljoin_common::{ErrorKind, FaultInjector, Operation};
use spilljoin_storage::RuntimeEnv;

use crate::reading::{create_all_types_batch, list_encoding_properties};
use crate::support::*;

#[test]
fn truncated_or_non_parquet_file_is_rejected() {
    let path = write_reference_file(&create_numbered_batch(100), create_properties());
    let (original_bytes, name) = (fs::read(&path).unwrap(), path.to_str().unwrap());
    for len in [1, 4, 100, original_bytes.len() - 1] {
        fs::write(&path, &original_bytes[..len]).unwrap();
        assert_rejected(open(&path, &env()), &[name, "truncated"]);
    }
    fs::write(&path, "id,name\n1,one\n").unwrap();
    assert_rejected(open(&path, &env()), &[name, "not a Parquet file"]);
    fs::write(&path, b"PARE\0\0\0\0\0\0\0\0PARE").unwrap();
    assert_rejected(open(&path, &env()), &[name, "encryption"]);
}

#[test]
fn text_that_is_not_utf8_is_rejected() {
    let path = write_reference_file(&create_numbered_batch(100), create_properties());
    let mut bytes = fs::read(&path).unwrap();
    let index = bytes.windows(7).position(|window| window == b"n000050").unwrap();
    bytes[index] = 0xff;
    fs::write(&path, bytes).unwrap();
    assert_rejected(read(&path, &env()), &["column \"name\" is damaged", "UTF-8"]);
    let binary = batch([("v", Arc::new(BinaryArray::from(vec![&b"\xff"[..]])))]);
    assert_eq!(read(&write_reference_file(&binary, create_properties()), &env()).unwrap().len(), 1);
}

#[test]
fn corrupt_byte_gives_an_error_or_complete_rows() {
    let items = |row: i32| (row % 5 > 0).then(|| (0..row % 4).map(|item| (item != 1).then_some(item)));
    let lists = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>((0..12).map(items)));
    let flat = create_all_types_batch(1012).slice(1000, 12);
    let names = flat.schema();
    let columns = names.fields().iter().map(|field| &**field.name()).zip(flat.columns().iter().cloned());
    let batch = RecordBatch::try_from_iter(columns.chain([("list", lists as _)])).unwrap();
    let (env, mut rejections) = (env(), 0);
    for (round, properties) in list_encoding_properties().into_iter().enumerate() {
        let path = write_reference_file(&batch, properties);
        let (original_bytes, file) = (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
        let put =
            |byte: u8, index: usize| std::os::unix::fs::FileExt::write_all_at(&file, &[byte], index as u64).unwrap();
        for (index, byte) in original_bytes.iter().enumerate().filter(|(_, byte)| !byte.is_ascii_alphanumeric()) {
            put(byte ^ 1 << (hash_seed((8 * index + round) as u64) % 8), index);
            match read(&path, &env) {
                // Only a footer that has lost its row group has no rows.
                Ok(rows) => assert!(matches!(rows.len(), 0 | 12), "byte {index}"),
                Err(error) => {
                    assert!(error.file() == path.to_str() && error.kind() != ErrorKind::Internal, "{error}");
                    rejections += 1;
                }
            }
            put(*byte, index);
        }
    }
    assert!(rejections > 1000);
}

#[test]
fn every_failed_read_is_reported() {
    let path =
        write_reference_file(&create_numbered_batch(3000), create_properties().set_max_row_group_row_count(Some(1000)));
    let expected = read(&path, &env()).unwrap();
    for successful_reads in 0.. {
        let reads = AtomicUsize::new(0);
        let faults = FaultInjector::fail_when(move |operation| {
            operation == Operation::Read && reads.fetch_add(1, Relaxed) >= successful_reads
        });
        match read(&path, &RuntimeEnv { faults, ..env() }) {
            Ok(rows) => return assert!(successful_reads > 10 && rows == expected),
            Err(error) => assert_eq!((error.kind(), error.file()), (ErrorKind::Io, path.to_str())),
        }
    }
}

#[test]
fn file_that_changes_during_a_scan_is_rejected() {
    let path = write_reference_file(&create_numbered_batch(3000), create_properties());
    let table = open(&path, &env()).unwrap();
    let truncate = |_: &spilljoin_types::RowBatch<'_>| fs::write(&path, b"PAR1").unwrap();
    assert_rejected(visit(&*table, &create_request(&*table), truncate), &["changed while it was being read"]);
}
