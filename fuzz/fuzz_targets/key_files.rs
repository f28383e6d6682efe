//! Every saved key is found, any corruption is rejected, and arbitrary content with valid checksums fails cleanly.
#![no_main]

use spilljoin_common::{ErrorKind, MIB, Result};
use spilljoin_filter::{KeyDescriptor, KeyFileContents, KeyFileReader, KeyFileWriter};
use spilljoin_sort::hash_key;
use xxhash_rust::xxh3::xxh3_64;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[rate, offset, xor_mask, ref rest @ ..] = input else { return };
    let mut keys: Vec<_> = rest.split(|byte| *byte == b'\n').map(|key| (hash_key(key), key)).collect();
    keys.sort_unstable();
    keys.dedup();
    let bytes = keys.iter().map(|(_, key)| KeyFileWriter::<Vec<u8>>::get_stored_bytes(key)).sum();
    let (mut file, rate) = (Vec::new(), (rate >= 224).then(|| 0.7f64.powi(i32::from(rate) - 223)));
    // Every other input has a typed key, and so the descriptors of version 2.
    let descriptor = KeyDescriptor { part_descriptors: vec![[rest.len() as u8 % 2, 0]], rules: 0 };
    let body_start = 40 + 10 * (rest.len() % 2);
    let mut writer = KeyFileWriter::new(&mut file, &descriptor, keys.len() as u64, bytes, rate).unwrap();
    keys.iter().for_each(|(hash, key)| writer.push(*hash, key).unwrap());
    writer.finish().unwrap();

    let (hashes, mut may_contain) = (Vec::from_iter(keys.iter().map(|(hash, _)| *hash)), Vec::new());
    match load(&file).unwrap() {
        KeyFileContents::Bloom(bloom) => bloom.test_membership(&hashes, &mut may_contain),
        KeyFileContents::Exact(set) => {
            assert!(set.key_count() == keys.len() && keys.iter().all(|(hash, key)| set.contains(*hash, key)));
            set.test_membership(&hashes, &mut may_contain);
        }
    }
    assert_eq!(may_contain, vec![true; keys.len()]);

    let (offset, end) = (usize::from(offset) % file.len(), file.len() - 8);
    file[offset] ^= xor_mask;
    assert_eq!(load(&file).is_ok(), xor_mask == 0);
    for (checked, at) in [(0..32, 32), (body_start..end, end)] {
        let checksum = xxh3_64(&file[checked]).to_le_bytes();
        file[at..at + 8].copy_from_slice(&checksum);
    }
    for bytes in [&file, rest] {
        assert!(load(bytes).err().is_none_or(|error| matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget)));
    }
});

fn load(bytes: &[u8]) -> Result<KeyFileContents> {
    KeyFileReader::open(bytes)?.load(&spilljoin_fuzz::create_env().memory_pool, MIB, hash_key, |key, out| {
        out.extend_from_slice(key);
        Ok(true)
    })
}
