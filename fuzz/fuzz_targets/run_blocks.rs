//! Sorted runs return their records in order, or an error if the file is corrupt. Each line of the input is a key.
#![no_main]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use spilljoin_common::{ErrorKind, FaultInjector, MIB};
use spilljoin_sort::{CompressionPolicy, ExternalSorter, KeyOrder, SortOrder, SpillManager};
use spilljoin_storage::{RuntimeEnv, TempSpace};
use spilljoin_types::{Record, push_length_prefixed};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[mode, block_bytes, memory, high, low, xor_mask, ref keys @ ..] = input else { return };
    let key_order = [KeyOrder::Hash, KeyOrder::ConstantHash, KeyOrder::Bytes, KeyOrder::Number][usize::from(mode % 4)];
    let (order, partitions) = (SortOrder { key_order, secondary_sort_key: Some(0) }, usize::from(mode >> 2 & 3) + 1);
    let compression = CompressionPolicy { level: 1, after_bytes: if mode & 16 == 0 { u64::MAX } else { 0 } };
    let record = |(index, key): (u16, &[u8])| {
        let mut bytes = Vec::new();
        Record::begin(key, &mut bytes);
        push_length_prefixed(&index.to_be_bytes(), &mut bytes);
        bytes
    };
    let mut records: Vec<_> = (0..500).zip(keys.split(|byte| *byte == b'\n')).map(record).collect();
    let prefix = |record: &[u8]| key_order.get_prefix(Record(record).key());

    let directory = tempfile::tempdir().unwrap();
    let temp_space = TempSpace::new(directory.path().into(), None, FaultInjector::default());
    let env = RuntimeEnv { temp_space, ..spilljoin_fuzz::create_env() };
    let spill = SpillManager::new(&env, 1, block_bytes.into(), usize::from(mode >> 5), compression);
    let external_sorter = ExternalSorter::new(&spill, order, partitions, 1, 16 * usize::from(memory));
    external_sorter.start_spilling();
    let mut sorter = external_sorter.create_local_sorters().unwrap().remove(0);
    records.iter().for_each(|record| sorter.push(prefix(record), Record(record)).unwrap());
    sorter.finish().unwrap();
    let mut runs = external_sorter.finish().unwrap();

    let (file, mut byte) = (open_unnamed_file(directory.path()), [0]);
    let offset = u64::from(u16::from_be_bytes([high, low])) % file.metadata().unwrap().len();
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ xor_mask], offset).unwrap();

    let mut actual = Vec::new();
    let result = runs.for_each(MIB, |record| {
        actual.push(record.0.to_vec());
        Ok(())
    });
    records.sort_by(|a, b| prefix(a).cmp(&prefix(b)).then_with(|| order.compare(Record(a), Record(b))));
    match result {
        Ok(()) => assert_eq!(actual, records),
        Err(error) => {
            assert!(xor_mask != 0 && error.kind() == ErrorKind::Io && records.starts_with(&actual), "{error}")
        }
    }
});

/// Opens the spill file in `directory`. It is unnamed, so it is located through this process's descriptors.
fn open_unnamed_file(directory: &Path) -> File {
    let directory = directory.canonicalize().unwrap();
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let path = descriptors.find(|path| path.read_link().is_ok_and(|target| target.starts_with(&directory)));
    File::options().read(true).write(true).open(path.unwrap()).unwrap()
}
