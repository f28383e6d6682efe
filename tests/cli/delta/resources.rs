//! Memory, requests and injected faults.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::json;
use spilljoin_common::{ErrorKind, FaultInjector, MIB, Operation};
use spilljoin_datasource::DeltaTable;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{ReadOptions, SectionStatistics, Value};

use super::writer::*;
use crate::faults::assert_survives_every_fault;
use crate::mock_s3::MockS3;
use crate::support::TestDirectory;

/// Returns a name as long as those that Spark gives.
fn format_file_name(index: usize) -> String {
    format!("p={}/part-{index:06}-00000000-0000-4000-8000-000000000000.c000.snappy.parquet", index % 1000)
}

#[test]
fn join_survives_every_fault() {
    assert_survives_every_fault(&create_versioned_table(), "@t @keys.csv --on k -o @out.csv", 1, &["out.csv"]);
}

#[test]
fn each_log_file_is_read_once() {
    let dir = create_versioned_table();
    let read_count = Arc::new(AtomicUsize::new(0));
    let counter = read_count.clone();
    let faults = FaultInjector::fail_when(move |operation| {
        counter.fetch_add(usize::from(matches!(operation, Operation::Open | Operation::Read)), Relaxed);
        false
    });
    let env = RuntimeEnv { faults, ..RuntimeEnv::with_memory(64 * MIB) };
    let table = DeltaTable::open(&dir.path("t"), &ReadOptions::default(), &env).unwrap();
    for _ in 0..2 {
        table.open_files(&|_: &dyn SectionStatistics| false).unwrap();
    }
    // An open and a read for each of the hint, the checkpoint and the last commit.
    assert_eq!(read_count.load(Relaxed), 6);
}

#[test]
fn table_of_100000_files_opens_in_64_mib() {
    let dir = TestDirectory::new();
    let mut commit = format_actions(&create_table(&[("k", "long"), ("p", "integer")], &["p"]));
    for index in 0..100_000 {
        let (name, partition) = (format_file_name(index), index % 1000);
        commit += &format!(
            r#"{{"add":{{"path":"{name}","partitionValues":{{"p":"{partition}"}},"size":1,"modificationTime":0,"dataChange":true}}}}"#
        );
        commit.push('\n');
        if partition == 7 {
            write_keys(&dir, &name, [1]);
        }
    }
    dir.write(&get_log_path(0, "json"), commit);
    let open_files = |memory_bytes: usize| {
        let table = DeltaTable::open(&dir.path("t"), &ReadOptions::default(), &RuntimeEnv::with_memory(memory_bytes))?;
        table.open_files(&|file: &dyn SectionStatistics| file.get_constant(1) == Some(Value::Int(7)))
    };
    // The program itself takes part of a budget.
    assert_eq!(open_files(36 * MIB).unwrap().files().len(), 100);
    assert_eq!(open_files(16 * MIB).err().unwrap().kind(), ErrorKind::Budget);
}

#[test]
#[cfg(target_os = "linux")]
fn replay_and_deletion_vectors_stay_within_the_budget() {
    let dir = TestDirectory::new();
    let mut actions = create_table(&[("k", "long")], &[]);
    let statistics = |index: usize| json!({ "numRecords": index, "padding": "x".repeat(400) }).to_string();
    let removed = Vec::from_iter(
        (0..10_000).map(|index| set_field(create_add(&format_file_name(index)), "stats", statistics(index))),
    );
    actions.extend(removed.iter().cloned());
    write_keys(&dir, "0", 0..70_000);
    let descriptors = write_deletion_vectors(&dir, &vec![Vec::from_iter((0..70_000).filter(|row| row % 7 > 0)); 20]);
    for (index, descriptor) in descriptors.into_iter().enumerate() {
        dir.write(&format!("t/{index}"), dir.read_bytes("t/0"));
        actions.push(set_field(create_add(&index.to_string()), "deletionVector", descriptor));
    }
    dir.write(&get_log_path(0, "checkpoint.parquet"), encode_checkpoint(&actions));
    write_commit(&dir, 1, &Vec::from_iter(removed.iter().map(create_remove)));
    let stats = dir.run_with_stats("t t --on k --how semi --memory 64MiB -o out.parquet");
    assert_eq!(stats["rows_out"], 200_000);
    assert!(stats["peak_memory_bytes"].as_u64().unwrap() <= 64 << 20, "{stats}");
}

#[test]
fn table_in_an_object_store_gives_the_local_rows() {
    let dir = create_versioned_table();
    dir.run_ok("mkdir lake && mv t lake");
    let server = MockS3::start(&dir);
    let arguments = "s3://lake/t/ keys.csv --on k --left-filename-column file --select k,file --order key";
    let output = dir.run_ok(&server.build_signed_command(arguments)).stdout;
    assert_eq!(output, "k,file\n1,s3://lake/t/a.parquet\n4,s3://lake/t/b.parquet\n");
    std::fs::remove_file(dir.path("lake/t/b.parquet")).unwrap();
    dir.assert_fails(&server.build_signed_command(arguments), 1, &["s3://lake/t/b.parquet: ", "VACUUM"]);
}
