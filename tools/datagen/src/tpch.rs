//! The TPC-H tables. Their contents are fixed by the specification, so they take no seed.

use std::fmt::Display;
use std::io::Write;

use tpchgen::csv::{CustomerCsv, LineItemCsv, OrderCsv, SupplierCsv};
use tpchgen::generators::{CustomerGenerator, LineItemGenerator, OrderGenerator, SupplierGenerator};

use crate::Result;
use crate::table::Table;

pub fn write_lineitem(scale: f64, output: impl Write) -> Result<()> {
    write(LineItemCsv::header(), LineItemGenerator::new(scale, 1, 1).iter(), output)
}

pub fn write_orders(scale: f64, output: impl Write) -> Result<()> {
    write(OrderCsv::header(), OrderGenerator::new(scale, 1, 1).iter(), output)
}

pub fn write_customer(scale: f64, output: impl Write) -> Result<()> {
    write(CustomerCsv::header(), CustomerGenerator::new(scale, 1, 1).iter(), output)
}

pub fn write_supplier(scale: f64, output: impl Write) -> Result<()> {
    write(SupplierCsv::header(), SupplierGenerator::new(scale, 1, 1).iter(), output)
}

fn write(header: &str, rows: impl Iterator<Item = impl Display>, output: impl Write) -> Result<()> {
    let mut table = Table::new(header, output)?;
    for row in rows {
        table.push(row)?;
    }
    table.finish()
}
