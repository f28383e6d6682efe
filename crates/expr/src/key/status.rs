//! The result of encoding the key of one row.

/// Whether a row has a key. The variants are ordered by precedence among the parts of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyStatus {
    /// The key can match.
    Valid,
    /// A part is null, so the key matches nothing.
    Null,
    /// A part is not a value of the type that it is compared in, so the key matches nothing.
    Unparsed,
}

impl KeyStatus {
    #[inline(always)]
    pub(super) fn from_validity(is_valid: bool) -> Self {
        if is_valid { Self::Valid } else { Self::Null }
    }
}
