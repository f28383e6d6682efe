//! Single-thread throughput of each pipeline stage: `cargo bench --bench kernels [scan|filter|table|sort|merge]`.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot be set up should stop")]

use std::io::Write;

use divan::counter::{BytesCount, ItemsCount};
use divan::{Bencher, black_box};
use spilljoin_common::{KIB, MIB};
use spilljoin_csv::{Kernel, TextSource, open_delimited_with};
use spilljoin_filter::{BloomFilterBuilder, KeySetBuilder};
use spilljoin_sort::{CompressionPolicy, ExternalSorter, KeyOrder, SortOrder, SortResult, SpillManager, hash_key};
use spilljoin_storage::{InputFile, RuntimeEnv};
use spilljoin_types::{ReadOptions, Record, ScanRequest, push_length_prefixed};

const ROWS: usize = 1_000_000;
/// The number of rows in one of the engine's batches.
const BATCH_ROWS: usize = 256;
const MEMORY: usize = 512 * MIB;

fn main() {
    divan::Divan::default().sample_count(10).config_with_args().main();
}

/// Returns `count` random keys from a range of `distinct` values.
fn generate_keys(count: usize, distinct: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(distinct as u64);
    (0..count).map(|_| rng.usize(..distinct).to_string()).collect()
}

fn hash_keys(keys: &[String]) -> Vec<u64> {
    keys.iter().map(|key| hash_key(key.as_bytes())).collect()
}

fn format_line(key: &str) -> String {
    format!("{key},2031-04-05,1{key}.50,\"boxed, sent by rail\",north depot,{key}\n")
}

fn encode_records(keys: &[String]) -> Vec<Vec<u8>> {
    let record = |key: &String| {
        let mut bytes = Vec::new();
        Record::begin(key.as_bytes(), &mut bytes);
        push_length_prefixed(format_line(key).as_bytes(), &mut bytes);
        bytes
    };
    keys.iter().map(record).collect()
}

fn create_spill(is_compressed: bool) -> SpillManager {
    let compression = CompressionPolicy { level: 1, after_bytes: if is_compressed { 0 } else { u64::MAX } };
    SpillManager::new(&RuntimeEnv::with_memory(2 * MEMORY), 1, 64 * KIB, usize::MAX, compression)
}

/// Returns a hash table of `records` if they fit in `memory` bytes, and otherwise sorted runs of that size.
fn sort_records<'a>(
    spill: &'a SpillManager,
    records: &[Vec<u8>],
    key_order: KeyOrder,
    memory: usize,
) -> SortResult<'a> {
    let external_sorter = ExternalSorter::new(spill, SortOrder { key_order, secondary_sort_key: None }, 1, 1, memory);
    if memory < MEMORY {
        external_sorter.start_spilling();
    }
    let mut sorter = external_sorter.create_local_sorters().unwrap().remove(0);
    for record in records.iter().map(|bytes| Record(bytes)) {
        sorter.push(key_order.get_prefix(record.key()), record).unwrap();
    }
    sorter.finish().unwrap();
    external_sorter.finish().unwrap()
}

#[divan::bench(args = Kernel::available().into_iter().map(Kernel::name))]
fn scan(bencher: Bencher, name: &str) {
    let kernel = Kernel::available().into_iter().find(|kernel| kernel.name() == name).unwrap();
    let text =
        generate_keys(ROWS, ROWS).iter().fold(String::from("a,b,c,d,e,f\n"), |text, key| text + &format_line(key));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    let (env, options) = (RuntimeEnv::with_memory(MEMORY), ReadOptions::default());
    let source = TextSource::new(InputFile::open(file.path(), &env).unwrap(), &options, &env).unwrap();
    let table = open_delimited_with(kernel, vec![source], &options, &env).unwrap();
    let request = ScanRequest::new(vec![true; 6], 128 * KIB);
    bencher.counter(BytesCount::of_str(&text)).bench_local(|| {
        let mut reader = table.scan(&request).unwrap().create_reader().unwrap();
        while let Some(row_batch) = reader.next_batch().unwrap() {
            black_box(row_batch.row_count());
        }
    });
}

/// Membership tests with a hit rate of about 10%.
mod filter {
    use super::*;

    #[divan::bench(args = [10_000, 4_000_000])]
    fn bloom(bencher: Bencher, size: usize) {
        let memory = RuntimeEnv::with_memory(MEMORY)
            .memory_pool
            .reserve(BloomFilterBuilder::estimate_bytes(size as u64, 0.01) as usize, "");
        let mut builder = BloomFilterBuilder::new(memory.unwrap()).unwrap();
        hash_keys(&generate_keys(size, 10 * size)).into_iter().for_each(|hash| builder.insert(hash));
        let (bloom, probes, mut may_contain) =
            (builder.finish(), hash_keys(&generate_keys(ROWS, 10 * size + 1)), Vec::new());
        bencher.counter(ItemsCount::new(ROWS)).bench_local(|| {
            probes.chunks(BATCH_ROWS).for_each(|batch| bloom.test_membership(batch, black_box(&mut may_contain)))
        });
    }

    #[divan::bench(args = [10_000, 4_000_000])]
    fn key_set(bencher: Bencher, size: usize) {
        let builder = KeySetBuilder::new(&RuntimeEnv::with_memory(MEMORY).memory_pool, MEMORY, 1).unwrap();
        for batch in generate_keys(size, 10 * size).chunks(BATCH_ROWS) {
            builder.insert(&hash_keys(batch), |row| batch[row].as_bytes(), &mut Vec::new()).unwrap();
        }
        let (set, probes, mut may_contain) = (builder.finish(), generate_keys(ROWS, 10 * size + 1), Vec::new());
        let hashes = hash_keys(&probes);
        bencher.counter(ItemsCount::new(ROWS)).bench_local(|| {
            for (hashes, keys) in hashes.chunks(BATCH_ROWS).zip(probes.chunks(BATCH_ROWS)) {
                set.test_membership(hashes, &mut may_contain);
                let is_found = |row: &usize| may_contain[*row] && set.contains(hashes[*row], keys[*row].as_bytes());
                black_box((0..hashes.len()).filter(is_found).count());
            }
        });
    }
}

mod table {
    use super::*;

    #[divan::bench(args = [10_000, ROWS])]
    fn build(bencher: Bencher, size: usize) {
        let (spill, records) = (create_spill(false), encode_records(&generate_keys(size, size)));
        bencher
            .counter(ItemsCount::new(size))
            .bench_local(|| drop(sort_records(&spill, &records, KeyOrder::Hash, MEMORY)));
    }

    #[divan::bench(args = [10_000, ROWS])]
    fn probe(bencher: Bencher, size: usize) {
        let (spill, probes) = (create_spill(false), generate_keys(ROWS, size + 1));
        let SortResult::InMemory(table) =
            sort_records(&spill, &encode_records(&generate_keys(size, size)), KeyOrder::Hash, MEMORY)
        else {
            panic!("the table did not fit");
        };
        let (hashes, mut probe_batch) = (hash_keys(&probes), spilljoin_sort::ProbeBatch::default());
        bencher.counter(ItemsCount::new(ROWS)).bench_local(|| {
            for (hashes, keys) in hashes.chunks(BATCH_ROWS).zip(probes.chunks(BATCH_ROWS)) {
                table.probe(hashes, &mut probe_batch);
                for ((first, single_record), key) in probe_batch.iter_from(0).zip(keys) {
                    black_box(match single_record {
                        Some(record) => record.key() == key.as_bytes(),
                        None => first.is_some_and(|first| !table.find_key_group(first, key.as_bytes()).is_empty()),
                    });
                }
            }
        });
    }
}

/// Sorts records, and writes them as runs of 32 MiB.
#[divan::bench(args = [(KeyOrder::Hash, "raw"), (KeyOrder::Hash, "zstd"), (KeyOrder::Bytes, "raw")])]
fn sort(bencher: Bencher, (key_order, codec): (KeyOrder, &str)) {
    let records = encode_records(&generate_keys(ROWS, ROWS));
    bencher
        .counter(ItemsCount::new(ROWS))
        .with_inputs(|| create_spill(codec == "zstd"))
        .bench_local_refs(|spill| drop(sort_records(spill, &records, key_order, 32 * MIB)));
}

/// Merges runs of `run_size` MiB into one sorted stream.
#[divan::bench(args = [(32, "raw"), (32, "zstd"), (1, "raw")])]
fn merge(bencher: Bencher, (run_size, codec): (usize, &str)) {
    let spill = create_spill(codec == "zstd");
    let mut runs = sort_records(&spill, &encode_records(&generate_keys(ROWS, ROWS)), KeyOrder::Hash, run_size * MIB);
    bencher.counter(ItemsCount::new(ROWS)).bench_local(|| {
        runs.for_each(MEMORY, |record| {
            black_box(record);
            Ok(())
        })
        .unwrap();
    });
}
