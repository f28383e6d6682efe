//! Turns rows whose fields are separated by `|`, as TPC-H prints them, into minimally quoted CSV.

use std::fmt::{Display, Write as _};
use std::io::Write;

use crate::Result;

pub struct Table<W: Write> {
    writer: csv::Writer<W>,
    line: String,
}

impl<W: Write> Table<W> {
    /// Starts a table with its comma-separated `header`.
    pub fn new(header: &str, output: W) -> Result<Self> {
        let mut writer = csv::Writer::from_writer(output);
        writer.write_record(header.split(','))?;
        Ok(Self { writer, line: String::new() })
    }

    pub fn push(&mut self, row: impl Display) -> Result<()> {
        self.line.clear();
        write!(self.line, "{row}")?;
        Ok(self.writer.write_record(self.line.split_terminator('|'))?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }
}
