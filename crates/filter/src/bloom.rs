//! A split-block Bloom filter: a key sets one bit in each of the eight words of one 32-byte block.

use spilljoin_common::{MappedArray, Reservation, Result, prefetch};

pub(crate) type Block = [u32; 8];

/// Odd multipliers, one for each word. They are part of the key file format.
const SALTS: Block =
    [0x9e37_79b1, 0x85eb_ca77, 0xc2b2_ae3d, 0x27d4_eb2f, 0x1656_67b1, 0xd3a2_646d, 0xfd70_46c5, 0xb55a_4f09];

/// Returns the block of `hash`. It is monotonic in `hash`, so a filter can be written from sorted keys one block at a
/// time.
#[inline(always)]
pub(crate) fn get_block_index(hash: u64, block_count: u64) -> u64 {
    ((u128::from(hash) * u128::from(block_count)) >> 64) as u64
}

#[inline(always)]
fn get_bit_masks(hash: u64) -> Block {
    SALTS.map(|salt| 1 << ((hash as u32).wrapping_mul(salt) >> 27))
}

#[inline(always)]
pub(crate) fn insert_into_block(block: &mut Block, hash: u64) {
    block.iter_mut().zip(get_bit_masks(hash)).for_each(|(word, bit)| *word |= bit);
}

/// Returns the false-positive rate at a mean of `load` keys per block. The keys per block are Poisson-distributed.
fn get_false_positive_rate(load: f64) -> f64 {
    let (mut probability, mut rate) = ((-load).exp(), 0.0);
    for key_count in 1..1000 {
        probability *= load / f64::from(key_count);
        let collision_rate = f64::from(key_count) / 2f64.powi(32);
        rate += probability * ((1.0 - (31.0f64 / 32.0).powi(key_count)).powi(8) + collision_rate);
    }
    rate
}

/// A Bloom filter under construction.
#[derive(Debug)]
pub struct BloomFilterBuilder(pub(crate) MappedArray<Block>);

impl BloomFilterBuilder {
    /// Returns the size that gives `key_count` distinct keys a false-positive rate of `rate`, by bisection on the load.
    pub fn estimate_bytes(key_count: u64, rate: f64) -> u64 {
        let (mut low, mut high) = (0.0, 400.0);
        for _ in 0..30 {
            let load = (low + high) / 2.0;
            (low, high) = if get_false_positive_rate(load) > rate { (low, load) } else { (load, high) };
        }
        ((key_count as f64 / high).ceil() as u64).max(1).saturating_mul(size_of::<Block>() as u64)
    }

    /// Creates an empty filter of the size of `reservation`, which must be at least 32 bytes.
    pub fn new(reservation: Reservation) -> Result<Self> {
        MappedArray::new(reservation).map(Self)
    }

    /// Adds a key's hash.
    #[inline]
    pub fn insert(&mut self, hash: u64) {
        let block = get_block_index(hash, self.0.len() as u64) as usize;
        insert_into_block(&mut self.0[block], hash);
    }

    /// Serializes the bits, for [`Self::merge`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// Adds the keys of a serialized filter of the same size.
    pub fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.len() != size_of_val(&*self.0) {
            return Err(spilljoin_common::Error::internal("Bloom filters of two sizes were merged"));
        }
        let words = self.0.as_flattened_mut().iter_mut();
        words.zip(bytes.as_chunks().0).for_each(|(word, other)| *word |= u32::from_le_bytes(*other));
        Ok(())
    }

    /// Completes the filter, after all keys are inserted.
    pub fn finish(self) -> BloomFilter {
        BloomFilter(self.0)
    }
}

/// A complete Bloom filter.
#[derive(Debug)]
pub struct BloomFilter(MappedArray<Block>);

impl BloomFilter {
    /// Sets `may_match[i]` to whether `hashes[i]` may have been inserted. There are no false negatives.
    pub fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        let blocks = &*self.0;
        let index = |hash: u64| get_block_index(hash, blocks.len() as u64) as usize;
        hashes.iter().for_each(|hash| prefetch(blocks, index(*hash)));
        let get_missing_bits = |hash: u64| {
            blocks[index(hash)].iter().zip(get_bit_masks(hash)).fold(0, |all, (word, bit)| all | bit & !word)
        };
        may_match.clear();
        may_match.extend(hashes.iter().map(|hash| get_missing_bits(*hash) == 0));
    }

    /// Returns its size in memory.
    pub fn size_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_common::MIB;
    use spilljoin_storage::RuntimeEnv;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn filter_has_no_false_negatives_and_the_requested_false_positive_rate() {
        const KEY_COUNT: u64 = 300_000;
        let hashes = |keys: std::ops::Range<u64>| keys.map(|key| xxh3_64(&key.to_le_bytes())).collect::<Vec<_>>();
        let (present, absent) = (hashes(0..KEY_COUNT), hashes(KEY_COUNT..4 * KEY_COUNT));
        for rate in [0.5, 0.1, 0.01, 0.001] {
            let bytes = BloomFilterBuilder::estimate_bytes(KEY_COUNT, rate) as usize;
            let mut builder =
                BloomFilterBuilder::new(RuntimeEnv::with_memory(MIB).memory_pool.reserve(bytes, "").unwrap()).unwrap();
            present.iter().for_each(|hash| builder.insert(*hash));
            let (bloom, mut may_match) = (builder.finish(), Vec::new());
            bloom.test_membership(&present, &mut may_match);
            assert!(may_match.iter().all(|may_match| *may_match));
            bloom.test_membership(&absent, &mut may_match);
            let measured = may_match.iter().filter(|may_match| **may_match).count() as f64 / absent.len() as f64;
            assert!((measured / rate - 1.0).abs() < 0.15, "{measured} for {rate}");
        }
    }
}
