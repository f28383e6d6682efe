//! Rewrites a table in another CSV dialect.

use std::io::{Read, Write};

use csv::{ByteRecord, QuoteStyle, Terminator};

use crate::Result;

/// `multiline` also changes the values: it puts a newline in the middle of each row's last field.
pub fn recode(input: impl Read, dialect: &str, output: impl Write) -> Result<()> {
    let mut builder = csv::WriterBuilder::new();
    match dialect {
        "crlf" => builder.terminator(Terminator::CRLF),
        "quoted" => builder.quote_style(QuoteStyle::Always),
        "multiline" => &mut builder,
        other => return Err(format!("unknown dialect {other}").into()),
    };
    let mut writer = builder.from_writer(output);
    let mut reader = csv::Reader::from_reader(input);
    writer.write_byte_record(reader.byte_headers()?)?;
    let (mut record, mut multiline_field) = (ByteRecord::new(), Vec::new());
    while reader.read_byte_record(&mut record)? {
        if dialect == "multiline" {
            let last = record.len() - 1;
            multiline_field.clear();
            multiline_field.extend_from_slice(&record[last]);
            multiline_field.insert(multiline_field.len() / 2, b'\n');
            record.truncate(last);
            record.push_field(&multiline_field);
        }
        writer.write_byte_record(&record)?;
    }
    Ok(writer.flush()?)
}
