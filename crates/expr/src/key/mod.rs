//! Key encoding: two keys match exactly when their bytes are equal.
//!
//! Each part has a `ComparisonType`, which both sides of a join share. A text part is encoded as `canonical`
//! describes. A typed part is coerced to its type first. It is then encoded as its canonical text too or, in a sortable
//! key, as the bytes of `numeral`, so that byte order is value order, part by part.

mod canonical;
mod column_value;
mod encoder;
mod saved;
mod status;
mod typed;

pub(crate) use canonical::escape_from;
pub use canonical::is_canonical_integer;
pub use column_value::OrdinalColumn;
pub use encoder::{Key, PlainColumn};
pub use saved::{KeyPartDescriptor, KeyRecoder};
pub use status::KeyStatus;
