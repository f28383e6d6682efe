//! A damaged page index or Bloom filter is ignored, and a damaged page that is pruned is not read.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use spilljoin::{Join, Step, Tuning};

use crate::for_each_seed;
use crate::pruning::{PAGE_ROW_COUNT, ROW_COUNT, create_properties, run_join, write_table};

const KEY_RANKS: [i64; 3] = [0, 6050, ROW_COUNT - 1];
/// The indexes of the leaves `k` and `note`.
const KEY_LEAF: usize = 1;
const NOTE_LEAF: usize = 9;

/// A sorted table of one row group, and its join with [`KEY_RANKS`].
struct Fixture {
    directory: tempfile::TempDir,
    bytes: Vec<u8>,
    chunks: Vec<ColumnChunkMetaData>,
}

impl Fixture {
    fn new(properties: WriterPropertiesBuilder) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("facts.parquet");
        write_table(&path, &Vec::from_iter((0..ROW_COUNT).map(Some)), properties);
        write_table(&directory.path().join("keys.parquet"), &KEY_RANKS.map(Some), create_properties());
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&File::open(&path).unwrap()).unwrap();
        Self { bytes: std::fs::read(path).unwrap(), chunks: metadata.row_group(0).columns().to_vec(), directory }
    }

    fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Joins the table after `damage` has changed its bytes in `range`. Returns the rows and the number of rows read.
    fn run_damaged(
        &self,
        range: &Range<u64>,
        damage: impl FnOnce(&mut [u8]),
        tuning: Tuning,
    ) -> spilljoin::Result<(Vec<String>, u64)> {
        let mut bytes = self.bytes.clone();
        damage(&mut bytes[range.start as usize..range.end as usize]);
        std::fs::write(self.get_path("facts.parquet"), bytes).unwrap();
        let step = Step::on(self.get_path("keys.parquet"), "k").with_select("row,note");
        run_join(&Join::new(self.get_path("facts.parquet"), step), 1, tuning)
    }

    /// Asserts that the join has all its rows after `damage` in `range`, and returns the number of rows read.
    #[track_caller]
    fn count_read_rows(&self, range: &Range<u64>, damage: impl FnOnce(&mut [u8])) -> u64 {
        let (rows, read_count) = self.run_damaged(range, damage, Tuning::default()).unwrap();
        assert_eq!(rows.len(), KEY_RANKS.len());
        read_count
    }

    /// Asserts that zeros, random bytes and every sampled truncation in `range` lose no row.
    fn check_garbage(&self, range: &Range<u64>) {
        assert_eq!(self.count_read_rows(range, |bytes| bytes.fill(0)), ROW_COUNT as u64);
        for_each_seed(10, |rng| {
            self.count_read_rows(range, |bytes| bytes.fill_with(|| rng.next_below(256) as u8));
            let (kept_bytes, filler) = (rng.next_below((range.end - range.start) as usize), rng.choose(&[0, 0xff]));
            self.count_read_rows(range, |bytes| bytes[kept_bytes..].fill(filler));
        });
    }
}

/// Replaces the first occurrence of `old` in `bytes` with `new`.
fn replace_bytes(bytes: &mut [u8], old: &[u8], new: &[u8]) {
    let offset = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[offset..offset + old.len()].copy_from_slice(new);
}

#[test]
fn unparsable_page_index_is_ignored() {
    let fixture = Fixture::new(create_properties());
    let chunk = &fixture.chunks[KEY_LEAF];
    for range in [chunk.column_index_range().unwrap(), chunk.offset_index_range().unwrap()] {
        assert_eq!(fixture.count_read_rows(&range, |_| {}), (KEY_RANKS.len() * PAGE_ROW_COUNT) as u64);
        fixture.check_garbage(&range);
        // A list of 2^31 - 1 structs.
        let header = [0x19, 0xfc, 0xff, 0xff, 0xff, 0xff, 0x07];
        assert_eq!(fixture.count_read_rows(&range, |bytes| bytes[..7].copy_from_slice(&header)), ROW_COUNT as u64);
    }
}

#[test]
fn contradictory_page_index_is_ignored() {
    let fixture = Fixture::new(create_properties());
    let chunk = &fixture.chunks[KEY_LEAF];
    let (column_index, offset_index) = (chunk.column_index_range().unwrap(), chunk.offset_index_range().unwrap());
    let encode_key = |rank: i64| (2 * rank - 1000).to_le_bytes();
    // A minimum above its maximum, a maximum out of order, and bounds that are narrower or wider than the chunk's.
    for (old_rank, new_rank) in [(6000, 6100), (5099, 7000), (0, 1), (ROW_COUNT - 1, ROW_COUNT - 2), (0, -1)] {
        let damage = |bytes: &mut [u8]| replace_bytes(bytes, &encode_key(old_rank), &encode_key(new_rank));
        assert_eq!(fixture.count_read_rows(&column_index, damage), ROW_COUNT as u64, "{old_rank} to {new_rank}");
    }
    // The list of null pages starts at byte 3, and 1 is true.
    assert_eq!(fixture.count_read_rows(&column_index, |bytes| bytes[3 + 60] = 1), ROW_COUNT as u64);
    // A first row that contradicts the page headers, and one that is out of order.
    let encode_first_row = |row: u16| [0x16, (2 * row) as u8 | 0x80, ((2 * row) >> 7) as u8, 0];
    for new_row in [6060, 6200] {
        let damage = |bytes: &mut [u8]| replace_bytes(bytes, &encode_first_row(6000), &encode_first_row(new_row));
        assert_eq!(fixture.count_read_rows(&offset_index, damage), ROW_COUNT as u64);
    }
}

#[test]
fn damaged_bloom_filter_is_ignored() {
    let fixture =
        Fixture::new(create_properties().set_statistics_enabled(EnabledStatistics::Chunk).set_bloom_filter_fpp(0.01));
    let chunk = &fixture.chunks[KEY_LEAF];
    let (offset, length) = (chunk.bloom_filter_offset().unwrap() as u64, chunk.bloom_filter_length().unwrap() as u64);
    let range = offset..offset + length;
    fixture.check_garbage(&range);
    // The bitset has whole blocks of 32 bytes, and the header is shorter than one.
    let bitset = offset + length % 32..range.end;
    fixture.check_garbage(&bitset);
    // The second byte of the bitset's size.
    fixture.count_read_rows(&range, |bytes| bytes[2] ^= 0x40);
}

#[test]
fn damaged_page_in_a_pruned_range_is_not_read() {
    let fixture = Fixture::new(create_properties().set_compression(Compression::SNAPPY).set_dictionary_enabled(false));
    for leaf in [KEY_LEAF, NOTE_LEAF] {
        let range = fixture.chunks[leaf].offset_index_range().unwrap();
        let index = decode_offset_index(&fixture.bytes[range.start as usize..range.end as usize]).unwrap();
        let page_end = index.page_locations[80].offset as u64;
        let run = |no_index_pruning| {
            let tuning = Tuning { no_index_pruning, no_late_materialization: true, ..Tuning::default() };
            fixture.run_damaged(&(page_end - 100..page_end), |bytes| bytes.fill(0xff), tuning)
        };
        assert_eq!(run(false).unwrap().0.len(), KEY_RANKS.len());
        assert!(run(true).unwrap_err().to_string().contains("is damaged"));
    }
}
