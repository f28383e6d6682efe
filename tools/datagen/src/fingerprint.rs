//! A fingerprint of a CSV table's values that ignores row order, quoting and line endings.

use std::io::Read;

use csv::ByteRecord;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{BUFFER_BYTES, Result};

/// Counts and hashes the rows below the header. The order of the values in column `sequence` is hashed too,
/// which checks a promised order while leaving ties free.
pub fn compute_fingerprint(input: impl Read, sequence: Option<&str>) -> Result<(u64, u64)> {
    let mut reader = csv::ReaderBuilder::new().buffer_capacity(BUFFER_BYTES).from_reader(input);
    let header = reader.headers()?;
    let find = |name| header.iter().position(|column| column == name).ok_or_else(|| format!("no column {name}"));
    let sequence = sequence.map(find).transpose()?;
    let (mut rows, mut sum, mut sequence_hash) = (0, 0u64, 0);
    let mut record = ByteRecord::new();
    while reader.read_byte_record(&mut record)? {
        rows += 1;
        // `as_slice` concatenates the fields, so the seed encodes their boundaries.
        let lengths =
            record.iter().fold(0u64, |seed, field| seed.wrapping_mul(1_000_003).wrapping_add(field.len() as u64));
        // Unlike XOR, a sum does not cancel a pair of duplicate rows.
        sum = sum.wrapping_add(xxh3_64_with_seed(record.as_slice(), lengths));
        if let Some(column) = sequence {
            sequence_hash = xxh3_64_with_seed(&record[column], sequence_hash);
        }
    }
    Ok((rows, sum ^ sequence_hash))
}

#[cfg(test)]
mod tests {
    fn fingerprint_text(text: &str, sequence: Option<&str>) -> (u64, u64) {
        super::compute_fingerprint(text.as_bytes(), sequence).unwrap()
    }

    #[test]
    fn ignores_row_order_quoting_and_line_endings() {
        assert_eq!(
            fingerprint_text("a,b\n1,\n2,y\n", None),
            fingerprint_text("a,b\r\n\"2\",\"y\"\r\n1,\"\"\r\n", None)
        );
    }

    #[test]
    fn depends_on_values_field_boundaries_and_duplicates() {
        let (rows, hash) = fingerprint_text("a,b\n12,3\n4,5\n4,5\n", None);
        assert_eq!(rows, 3);
        for other in ["a,b\n12,4\n4,5\n4,5\n", "a,b\n1,23\n4,5\n4,5\n", "a,b\n12,3\n6,7\n6,7\n"] {
            assert_ne!(fingerprint_text(other, None).1, hash);
        }
    }

    #[test]
    fn depends_on_sequence_column_order_except_for_ties() {
        let ordered = fingerprint_text("a,b\n1,x\n1,y\n2,z\n", Some("a"));
        assert_eq!(ordered, fingerprint_text("a,b\n1,y\n1,x\n2,z\n", Some("a")));
        assert_ne!(ordered, fingerprint_text("a,b\n2,z\n1,x\n1,y\n", Some("a")));
    }
}
