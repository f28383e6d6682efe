//! The directory of the join hash table. Each bucket is one cache line and indexes the first entries of one hash range,
//! so a probe usually reaches its record with one cache miss.

use bytemuck::{Pod, Zeroable};
use spilljoin_common::{MappedArray, Result, load_into_cache, run_parallel};
use spilljoin_storage::RuntimeEnv;
use wide::i16x8;

use crate::entry::Entry;

/// The capacity of a bucket. With [`ROWS_PER_BUCKET`] entries on average, 3% of the entries overflow.
const BUCKET_CAPACITY: usize = 10;
const ROWS_PER_BUCKET: usize = 7;
/// The directory's size per row. A small directory is larger than this if the pool has ample memory.
pub(crate) const ROW_BYTES: usize = size_of::<Bucket>().div_ceil(ROWS_PER_BUCKET);
/// A directory of up to this many buckets stays in the CPU cache, so a small table gets a lower load factor.
const MAX_SPARSE_BUCKET_COUNT: usize = 4096;
/// Those extra buckets may use the pool's available memory divided by this.
const SPARSE_MEMORY_DIVISOR: usize = 64;

const NO_TAG: i16 = i16::MAX;
const NO_LOCATION: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Bucket {
    /// For each indexed entry, the 16 hash bits that follow the bucket index, in ascending order.
    tags: [i16; BUCKET_CAPACITY],
    /// The index of the bucket's first entry.
    first_index: u32,
    /// For each indexed entry, its record's slab and offset. [`NO_LOCATION`] if the next entry has the same tag, or if
    /// they do not fit in 32 bits.
    locations: [u32; BUCKET_CAPACITY],
}

/// The result of looking up a hash in its bucket.
pub(crate) enum ProbeResult {
    /// No entry has the hash.
    Absent,
    /// Only this entry can have the hash.
    Unique { index: u32, slab: usize, offset: usize },
    /// The entries must be searched from this index: no earlier entry has the hash.
    SearchFrom(u32),
}

#[derive(Debug)]
pub(crate) struct HashDirectory {
    buckets: MappedArray<Bucket>,
    /// The number of low bits of a location that are the offset.
    offset_bits: u32,
}

impl HashDirectory {
    /// Builds the directory of `entries`, which are sorted by hash and have offsets below `slab_bytes`.
    pub fn new(entries: &[Entry], slab_bytes: usize, thread_count: usize, env: &RuntimeEnv) -> Result<Self> {
        let sparse_bucket_count = MAX_SPARSE_BUCKET_COUNT
            .min(env.memory_pool.available_bytes() / SPARSE_MEMORY_DIVISOR / size_of::<Bucket>());
        let bucket_count = (entries.len() / ROWS_PER_BUCKET).max(sparse_bucket_count.min(entries.len() / 2)).max(1);
        let mut buckets = MappedArray::new(
            env.memory_pool.reserve(bucket_count * size_of::<Bucket>(), "the hash table's directory")?,
        )?;
        let offset_bits = slab_bytes.next_power_of_two().ilog2();
        let buckets_per_thread = bucket_count.div_ceil(thread_count);
        let locate = |entry: &Entry| locate_hash(entry.prefix, bucket_count);
        let bucket_ranges = buckets.chunks_mut(buckets_per_thread).zip((0..).step_by(buckets_per_thread));
        run_parallel(bucket_ranges, &env.cancellation, |(buckets, start)| {
            let mut first_index = entries.partition_point(|entry| locate(entry).0 < start);
            for (bucket, bucket_index) in buckets.iter_mut().zip(start..) {
                *bucket = Bucket {
                    tags: [NO_TAG; BUCKET_CAPACITY],
                    first_index: first_index as u32,
                    locations: [NO_LOCATION; BUCKET_CAPACITY],
                };
                let mut last_tag = NO_TAG;
                for (position, entry) in
                    entries[first_index..].iter().take_while(|entry| locate(entry).0 == bucket_index).enumerate()
                {
                    let tag = locate(entry).1;
                    if position < BUCKET_CAPACITY {
                        let location = u64::from(entry.slab) << offset_bits | u64::from(entry.offset);
                        (bucket.tags[position], bucket.locations[position]) =
                            (tag, location.try_into().unwrap_or(NO_LOCATION));
                    }
                    // A lookup finds the first entry with a tag, so a repeated tag must send it to the entries.
                    if std::mem::replace(&mut last_tag, tag) == tag && position <= BUCKET_CAPACITY {
                        bucket.locations[position - 1] = NO_LOCATION;
                    }
                    first_index += 1;
                }
            }
            Ok(())
        })?;
        Ok(Self { buckets, offset_bits })
    }

    #[inline(always)]
    fn load_buckets(&self, hashes: &[u64]) {
        let buckets = &*self.buckets;
        load_into_cache(hashes.iter().map(|hash| buckets[locate_hash(*hash, buckets.len()).0].first_index));
    }

    /// Calls `visit` with the index and the result of each of `hashes`.
    #[inline(always)]
    pub fn probe(&self, hashes: &[u64], mut visit: impl FnMut(usize, ProbeResult)) {
        let (buckets, offset_bits) = (&*self.buckets, self.offset_bits);
        self.load_buckets(hashes);
        for (index, hash) in hashes.iter().enumerate() {
            let (bucket_index, tag) = locate_hash(*hash, buckets.len());
            visit(index, buckets[bucket_index].probe(tag, offset_bits));
        }
    }

    /// Sets `may_match[i]` to whether `hashes[i]` may have an entry. There are no false negatives.
    #[inline(always)]
    pub fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        let buckets = &*self.buckets;
        self.load_buckets(hashes);
        may_match.resize(hashes.len(), false);
        for (may_match, hash) in may_match.iter_mut().zip(hashes) {
            let (bucket_index, tag) = locate_hash(*hash, buckets.len());
            *may_match =
                (buckets[bucket_index].find_tag(tag) < BUCKET_CAPACITY) | buckets[bucket_index].may_be_in_overflow(tag);
        }
    }
}

impl Bucket {
    /// Returns the position of the first indexed entry with `tag`, or at least [`BUCKET_CAPACITY`] if there is none.
    #[inline(always)]
    fn find_tag(&self, tag: i16) -> usize {
        let [low @ .., _, _] = self.tags;
        let [_, _, high @ ..] = self.tags;
        let match_tags = |tags| i16x8::from_array(tags).simd_eq(i16x8::splat(tag)).to_bitmask();
        (match_tags(low) | match_tags(high) << 2).trailing_zeros() as usize
    }

    /// Returns whether an entry with `tag` would sort after all indexed entries.
    #[inline(always)]
    fn may_be_in_overflow(&self, tag: i16) -> bool {
        self.tags[BUCKET_CAPACITY - 1] < tag
    }

    #[inline(always)]
    fn probe(&self, tag: i16, offset_bits: u32) -> ProbeResult {
        let position = self.find_tag(tag);
        match self.locations.get(position) {
            None if self.may_be_in_overflow(tag) => ProbeResult::SearchFrom(self.first_index + BUCKET_CAPACITY as u32),
            None => ProbeResult::Absent,
            Some(&NO_LOCATION) => ProbeResult::SearchFrom(self.first_index + position as u32),
            Some(&location) => {
                let (index, location) = (self.first_index + position as u32, location as usize);
                ProbeResult::Unique {
                    index,
                    slab: location >> offset_bits,
                    offset: location & ((1 << offset_bits) - 1),
                }
            }
        }
    }
}

/// Returns the bucket index and the tag of `hash`.
#[inline(always)]
fn locate_hash(hash: u64, bucket_count: usize) -> (usize, i16) {
    let scaled = u128::from(hash) * bucket_count as u128;
    ((scaled >> 64) as usize, ((scaled >> 48) as i16 ^ i16::MIN).min(NO_TAG - 1))
}
