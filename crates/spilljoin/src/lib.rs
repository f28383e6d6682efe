//! Joins tables far larger than memory, inside a memory budget.
//!
//! Describe a [`Join`] with the command line's names, and run it with some [`Settings`]:
//!
//! ```
//! use spilljoin::{How, Join, Output, Settings, Step};
//! # let directory = tempfile::tempdir()?;
//! # std::env::set_current_dir(&directory)?;
//! std::fs::write("orders.csv", "order,customer\n1,ann\n2,bo\n")?;
//! std::fs::write("customers.csv", "customer,phone\nann,415-555-0100\n")?;
//!
//! let join = Join::new("orders.csv", Step::on("customers.csv", "customer").with_how(How::Left));
//! let settings = Settings::default().with_memory("64MiB".parse()?);
//! let stats = join.run(&Output::file("out.csv"), &settings)?;
//!
//! assert_eq!(stats.rows_out, 2);
//! assert_eq!(std::fs::read_to_string("out.csv")?, "order,customer,phone\n1,ann,415-555-0100\n2,bo,\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each option is a public field with a `with_` method. Later releases add fields, so build a request with those methods,
//! or with struct update syntax such as `Step { how: How::Left, ..Step::on("customers.csv", "customer") }`.
//!
//! Any Arrow `RecordBatchReader` can be a table, through [`ArrowInput`]:
//!
//! ```
//! # use std::sync::Arc;
//! use arrow_array::{ArrayRef, RecordBatch, RecordBatchIterator, StringArray};
//! use spilljoin::{ArrowInput, Join, Output, Settings, Step};
//! # let directory = tempfile::tempdir()?;
//! # std::env::set_current_dir(&directory)?;
//! # std::fs::write("orders.csv", "order,customer\n1,ann\n2,bo\n")?;
//!
//! let batch = RecordBatch::try_from_iter([("customer", Arc::new(StringArray::from(vec!["bo"])) as ArrayRef)])?;
//! let customers = ArrowInput::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema())).with_row_count(1);
//! Join::new("orders.csv", Step::on(customers, "customer")).run(&Output::file("out.csv"), &Settings::default())?;
//!
//! assert_eq!(std::fs::read_to_string("out.csv")?, "order,customer\n2,bo\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Keyed`] sorts one table, saves its keys, or filters it by saved keys. The library installs no allocator or signal
//! handler, and prints nothing.
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod cluster;
mod join;
mod keyed;
#[doc(hidden)]
pub mod option_parsing;
mod request;

pub use join::Join;
pub use keyed::Keyed;
pub use request::{Command, Request};
pub use spilljoin_common::{Error, ErrorKind, Result, Size};
pub use spilljoin_execution::{InputStats, Monitor, Progress, Settings, SideStats, StageStats, Stats, StepStats};
pub use spilljoin_expr::Match;
pub use spilljoin_parquet::ArrowInput;
pub use spilljoin_planner::{How, Keep, Order, Output, SpillCompression, Step, Strategy, Tuning, Validate};
pub use spilljoin_storage::{Credentials, StorageOption};
pub use spilljoin_types::{BadRows, Format, Input, ParquetCompression};
