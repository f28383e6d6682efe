//! Compressed text and pipes.
#![cfg(test)]

use std::io::Write;

use spilljoin_common::{KIB, MIB};
use spilljoin_csv::open_delimited;
use spilljoin_storage::RuntimeEnv;

use crate::support::{Files, create_keyed_options, create_numbered_csv, create_request, gzip, open_pipe, read};

/// Returns a frame without a content size, which therefore needs its whole window.
fn create_zstd_frame(text: impl AsRef<[u8]>, window_log: u32) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(window_log).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_member_and_frame_is_read() {
    let parts = ["id,b\n1,", "", "a\n2,b", "\n"];
    let skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc".to_vec();
    let frames = parts.map(|part| [skippable.clone(), zstd::bulk::compress(part.as_bytes(), 1).unwrap()].concat());
    for bytes in [parts.map(gzip).concat(), frames.concat()] {
        assert_eq!(Files::csv(bytes).read_as_text(&create_keyed_options("id")), ["id/b", "1/a", "2/b"]);
    }
}

#[test]
fn truncation_and_corruption_are_reported_as_the_root_cause() {
    let text = create_numbered_csv(0..20_000);
    for (format, bytes) in [("gzip", gzip(&text)), ("zstd", create_zstd_frame(&text, 17))] {
        for len in [5, bytes.len() * 3 / 4, bytes.len() - 1] {
            let cause = format!("a.csv: the {format} data is truncated");
            Files::csv(&bytes[..len]).assert_rejected(&create_keyed_options("id"), &[&cause]);
        }
        for index in [bytes.len() / 50, bytes.len() / 2, bytes.len() - 2] {
            let mut corrupt = bytes.clone();
            corrupt[index] ^= 0x10;
            Files::csv(corrupt)
                .assert_rejected(&create_keyed_options("id"), &[&format!("a.csv: the {format} data is damaged")]);
        }
    }
}

#[test]
fn zstd_window_is_in_the_memory_requirement_or_reserved_on_demand() {
    let files =
        Files::csv([create_zstd_frame(create_numbered_csv(0..20_000), 23), create_zstd_frame("1,a\n", 24)].concat());
    let table = files.open(&create_keyed_options("id")).unwrap();
    assert_eq!(files.env.memory_pool.available_bytes(), 32 * MIB);
    let requirement = table.get_memory_requirement(&create_request(64 * KIB, 2)).get_total_bytes(2);
    assert!((8 * MIB..12 * MIB).contains(&requirement), "{requirement}");
    let reserved_bytes = files.env.memory_pool.reserve(25 * MIB, "a table").unwrap();
    assert!(read(&*table, &create_request(64 * KIB, 2)).unwrap_err().to_string().contains("zstd window needs 8 MiB"));
    drop(reserved_bytes);
    assert_eq!(read(&*table, &create_request(64 * KIB, 2)).unwrap().len(), 20_001);
    Files::csv(create_zstd_frame("id\n", 27))
        .assert_rejected(&create_keyed_options("id"), &["a.csv", "zstd window needs 129 MiB"]);
}

#[test]
fn pipe_is_read_once_unless_it_is_spooled() {
    let (env, text) = (RuntimeEnv::with_memory(32 * MIB), create_numbered_csv(0..30_000));
    let expected =
        read(&*Files::csv(&text).open(&create_keyed_options("id")).unwrap(), &create_request(MIB, 1)).unwrap();
    for bytes in [text.clone().into_bytes(), gzip(&text)] {
        let source = open_pipe(bytes.clone(), &env);
        assert_eq!((source.head(7).unwrap(), source.raw_magic()), (b"id,part".to_vec(), &bytes[..16]));
        let (table, mut sampled) = (open_delimited(vec![source], &create_keyed_options("id"), &env).unwrap(), 0);
        assert_eq!(table.sample(&create_request(KIB, 1), &mut |batch| sampled += batch.row_count()).unwrap(), None);
        assert!(sampled > 1000);
        assert_eq!(read(&*table, &create_request(KIB, 2)).unwrap(), expected);
        assert!(read(&*table, &create_request(KIB, 2)).unwrap_err().to_string().contains("only once"));

        let mut source = open_pipe(bytes, &env);
        source.spool().unwrap();
        let table = open_delimited(vec![source], &create_keyed_options("id"), &env).unwrap();
        for _ in 0..2 {
            assert_eq!(read(&*table, &create_request(16 * KIB, 2)).unwrap(), expected);
        }
    }
}

#[test]
fn many_files_keep_their_order_and_report_the_first_error() {
    let create_file = |number: usize, is_bad: bool| {
        let text = create_numbered_csv(number * 30..(number + 1) * 30) + if is_bad { "bad\n" } else { "" };
        (format!("{number}.csv"), if number.is_multiple_of(3) { text.into_bytes() } else { gzip(text) })
    };
    let files = Files::new((0..100).map(|number| create_file(number, false)));
    let table = files.open(&create_keyed_options("id")).unwrap();
    for (batch_bytes, readers) in [(20, 2), (100, 4), (10_000, 3)] {
        let ids =
            read(&*table, &create_request(batch_bytes, readers)).unwrap().into_iter().map(|(_, row)| row[0].clone());
        assert!(ids.eq((0..3000).map(|id| id.to_string())));
    }
    Files::new((0..100).map(|number| create_file(number, number >= 50)))
        .assert_rejected(&create_keyed_options("id"), &["50.csv, line 62"]);
}
