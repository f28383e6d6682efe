//! Text input and delimited tables (CSV, TSV) for spilljoin.
//!
//! A [`TextSource`] decompresses and transcodes one file or pipe to UTF-8. A [`TextTable`] splits sources into chunks
//! for parallel readers, and delegates row parsing to a [`Syntax`]. [`open_delimited`] supplies the delimited syntax.

mod delimited;
mod layout;
mod open;
mod scan;
mod source;

pub use open::open_delimited;
pub use scan::{Messages, ParseResult, ParsedRows, Parser, ParserLimits, RowState, Syntax, TextFile, TextTable};
pub use source::TextSource;
#[doc(hidden)]
pub use {delimited::Kernel, open::open_delimited_with};
