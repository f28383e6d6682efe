//! The `keys` and `filter` commands, and the key file format.
#![cfg(test)]

use xxhash_rust::xxh3::xxh3_64;

use crate::support::TestDirectory;

/// Saved from `readers.csv` by version 0.1.0. Users keep such files, so every release must open these.
const EXACT: &[u8] = include_bytes!("../fixtures/exact-v1.keys");
const BLOOM: &[u8] = include_bytes!("../fixtures/bloom-v1.keys");
/// The same table, keyed by `reader, length(branch)` under `--match trim,case,number`.
const NORMALIZED: &[u8] = include_bytes!("../fixtures/loose-v1.keys");

const FILTER: &str = "filter loans.csv --on reader --keys saved.keys";
const MATCHING_ROWS: &str = "loan,reader,days\nL1,ada,14\nL2,cyd,7\nL3,ada,120\n";

#[track_caller]
fn assert_rejected(bytes: &[u8], parts: &[&str]) {
    let dir = TestDirectory::with_loans();
    dir.write("saved.keys", bytes);
    dir.assert_fails(&format!("spilljoin {FILTER} -o out.csv"), 1, &[parts, &["saved.keys", "help:"]].concat());
}

#[test]
fn version_1_files_are_read_and_written_identically() {
    let dir = TestDirectory::with_loans();
    for (fixture, flags) in [(EXACT, ""), (BLOOM, "--bloom 0.01")] {
        dir.write("saved.keys", fixture);
        assert_eq!(dir.run_spilljoin(FILTER), MATCHING_ROWS);
        dir.run_spilljoin(&format!("keys readers.csv --on reader {flags} -o new.keys"));
        assert_eq!(dir.read_bytes("new.keys"), fixture);
    }
}

#[test]
fn keys_compare_as_they_did_when_they_were_saved() {
    let dir = TestDirectory::with_files(&[("a.csv", "who,letters\n ADA,5.0\nada,6\nBen ,005\n")]);
    dir.write("saved.keys", NORMALIZED);
    let filter = "filter a.csv --keys saved.keys";
    assert_eq!(dir.run_spilljoin(&format!("{filter} --on who,letters")), "who,letters\n ADA,5.0\nBen ,005\n");
    dir.assert_usage_error(&format!("{filter} --on who"), &["saved.keys", "2 parts"]);
    dir.assert_usage_error(&format!("{filter} --on who,letters --match trim"), &["saved.keys", "--match"]);
}

#[test]
fn file_bytes_match_documented_layout() {
    let mut keys = ["ada", "ben", "cyd"];
    keys.sort_by_key(|key| xxh3_64(key.as_bytes()));
    let salts: [u32; 8] =
        [0x9e37_79b1, 0x85eb_ca77, 0xc2b2_ae3d, 0x27d4_eb2f, 0x1656_67b1, 0xd3a2_646d, 0xfd70_46c5, 0xb55a_4f09];
    let bit = |key: &str, salt: u32| 1u32 << ((xxh3_64(key.as_bytes()) as u32).wrapping_mul(salt) >> 27);
    let block = salts.map(|salt| keys.iter().fold(0, |word, key| word | bit(key, salt)).to_le_bytes());
    let listed = keys.map(|key| format!("\x03{key}")).concat();
    for (fixture, kind, body) in [(EXACT, 0, listed.as_bytes()), (BLOOM, 1, block.as_flattened())] {
        let sizes = [3, body.len() as u64].map(u64::to_le_bytes);
        let header = [b"\x89SJKEYS\n", &[1, 0, 0, 0, kind, 0, 1, 0], sizes.as_flattened()].concat();
        assert_eq!(
            fixture,
            [&header, &xxh3_64(&header).to_le_bytes()[..], body, &xxh3_64(body).to_le_bytes()].concat()
        );
    }
}

#[test]
fn keys_may_be_filtered_and_piped() {
    let saved = "<(spilljoin keys readers.csv --on reader --where \"branch = 'south'\" -o -)";
    let output = TestDirectory::with_loans().run_spilljoin(&format!("filter loans.csv --on reader --keys {saved}"));
    assert_eq!(output, "loan,reader,days\nL2,cyd,7\n");
}

#[test]
fn corrupt_truncated_or_newer_file_is_rejected() {
    for fixture in [EXACT, BLOOM] {
        for offset in (12..fixture.len()).step_by(3) {
            let mut corrupt = fixture.to_vec();
            corrupt[offset] ^= 0x10;
            assert_rejected(&corrupt, &["damaged"]);
            assert_rejected(&fixture[..offset], &["cut short"]);
        }
        assert_rejected(&[fixture, b"x"].concat(), &["damaged"]);
        assert_rejected(&[&fixture[..8], &[3], &fixture[9..]].concat(), &["version 3", "upgrade"]);
    }
    assert_rejected(b"reader\nada\n", &["not a key file"]);
}

#[test]
fn set_too_large_for_the_budget_can_be_saved_and_is_rejected_with_the_size_needed() {
    const KEYS: usize = 200_000;
    let dir = TestDirectory::new();
    dir.generate_csv("many.csv", "k", KEYS, |key| format!("{key:0100}"));
    dir.generate_csv("probe.csv", "k", 50_000, |key| format!("{:0100}", KEYS - 10_000 + key));
    let stats = dir.run_with_stats("keys many.csv --on k -m 24MiB -o exact.keys");
    assert!(stats["rows_out"] == KEYS && stats["peak_memory_bytes"].as_u64().unwrap() <= 24 << 20, "{stats}");
    let filter = "filter probe.csv --on k -o out.csv";
    let parts = ["exact.keys", "needs", "MiB", "--bloom"];
    dir.assert_fails(&format!("spilljoin {filter} --keys exact.keys -m 24MiB"), 1, &parts);
    assert_eq!(dir.run_with_stats(&format!("{filter} --keys exact.keys -m 128MiB"))["rows_out"], 10_000);

    dir.run_spilljoin("keys many.csv --on k -m 24MiB --bloom 0.05 -o bloom.keys");
    let passed = dir.run_with_stats(&format!("{filter} --keys bloom.keys -m 24MiB"))["rows_out"].as_u64().unwrap();
    assert!((1500..2500).contains(&(passed - 10_000)), "{passed}");
}
