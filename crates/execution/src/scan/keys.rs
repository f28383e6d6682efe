//! Key encoding and hashing for the selected rows of a batch. A key that is a plain text or integer field is used in
//! place.

use std::borrow::Cow;

use spilljoin_expr::{EvalError, Key, KeyStatus, Row, is_canonical_integer};
use spilljoin_planner::BATCH_BYTES;
use spilljoin_sort::{KeyOrder, NULL_PREFIX};
use spilljoin_types::{BinaryRow, ByteSpan, Encoding, MAX_INTEGER_BYTES, RowBatch, Value, write_integer};

use crate::record::RowSizeLimit;

/// The ascending indexes of the selected rows of a batch.
pub(crate) type SelectionVector = Vec<u32>;
/// An evaluation error, and the index of its row.
pub(crate) type RowError = (EvalError, u32);

/// One row of a batch, for evaluating expressions.
pub(super) struct BatchRow<'b, 'a>(pub &'b RowBatch<'a>, pub usize);

impl<'a> Row<'a> for BatchRow<'_, 'a> {
    #[inline(always)]
    fn get_value(&self, column: usize) -> Value<'a> {
        self.0.get_value(self.1, column)
    }
}

/// How a scan derives keys and their prefixes.
#[derive(Clone, Copy)]
pub(crate) struct KeyEncoding<'a> {
    pub key: &'a Key,
    pub null_key_prefix: &'a [u8],
    pub key_order: KeyOrder,
    pub size_limit: RowSizeLimit,
}

/// The key and the prefix of each row in a selection.
#[derive(Default)]
pub(crate) struct KeyVector {
    pub spans: Vec<ByteSpan>,
    pub prefixes: Vec<u64>,
    /// The indexes in the selection, at the time of encoding, of the keys that are [`KeyStatus::Unparsed`].
    pub unparsed_indexes: Vec<usize>,
    /// Whether `spans` index the batch's bytes and not `encoded`.
    is_in_place: bool,
    encoded: Vec<u8>,
}

impl KeyVector {
    pub fn encode(
        &mut self,
        encoding: KeyEncoding<'_>,
        batch: &RowBatch<'_>,
        selection: &[u32],
    ) -> Result<(), RowError> {
        let KeyEncoding { key, null_key_prefix, key_order, size_limit } = encoding;
        self.spans.resize(selection.len(), ByteSpan::default());
        self.prefixes.resize(selection.len(), NULL_PREFIX);
        self.encoded.clear();
        self.encoded.shrink_to(BATCH_BYTES);
        self.unparsed_indexes.clear();
        let plain_column = key.as_plain_column().filter(|_| batch.null_words.is_empty());
        let field = plain_column.and_then(|column| batch.field_indexes[column.index]).map(|field| field as usize);
        self.is_in_place = match field.zip(plain_column) {
            Some((field, column)) if column.is_numeric => self.try_in_place::<true>(field, key_order, batch, selection),
            Some((field, _)) => self.try_in_place::<false>(field, key_order, batch, selection),
            None => false,
        };
        if self.is_in_place {
            return Ok(());
        }
        self.prefixes.fill(!NULL_PREFIX);
        if !field.is_some_and(|field| self.try_format_integers(field, batch, selection)) {
            self.encoded.clear();
            for (index, (&row, span)) in selection.iter().zip(&mut self.spans).enumerate() {
                let start = self.encoded.len();
                let status = key.encode(&BatchRow(batch, row as usize), null_key_prefix, &mut self.encoded);
                let status = status.map_err(|error| (error, row))?;
                if status != KeyStatus::Valid {
                    self.prefixes[index] = NULL_PREFIX;
                    self.unparsed_indexes.extend((status == KeyStatus::Unparsed).then_some(index));
                }
                size_limit.check_size(self.encoded.len()).map_err(|error| (error, row))?;
                *span = ByteSpan::new(start..self.encoded.len());
            }
        }
        // A separate pass, since reading a key just after writing it would stall on store forwarding.
        for (span, prefix) in self.spans.iter().zip(&mut self.prefixes).filter(|(_, prefix)| **prefix != NULL_PREFIX) {
            *prefix = key_order.get_prefix(span.slice(&self.encoded));
        }
        Ok(())
    }

    /// Uses the text of `field` in place. Returns false if some key is null or differs from that text; if the key
    /// `IS_NUMERIC`, only a canonical integer equals its text.
    fn try_in_place<const IS_NUMERIC: bool>(
        &mut self,
        field: usize,
        key_order: KeyOrder,
        batch: &RowBatch<'_>,
        selection: &[u32],
    ) -> bool {
        let is_key = |text: &[u8]| !IS_NUMERIC || is_canonical_integer(text);
        match batch.encoding {
            Encoding::Delimited(dialect) => {
                self.try_extract_keys(field, key_order, batch, selection, |text| match text {
                    [first, ..] if Some(*first) != dialect.quote => is_key(text).then_some((text, 0)),
                    [quote, inner @ .., _] if !inner.is_empty() && !inner.contains(quote) => {
                        is_key(inner).then_some((inner, 1))
                    }
                    _ => None,
                })
            }
            Encoding::Binary => {
                self.try_extract_keys(field, key_order, batch, selection, |cell| match BinaryRow::read_first(cell) {
                    Value::Text(Cow::Borrowed(text)) => is_key(text).then_some((text, 0)),
                    Value::Numeral(digits) => is_canonical_integer(digits).then_some((digits, 0)),
                    _ => None,
                })
            }
        }
    }

    /// `extract_key` returns the key within a field's bytes, and the number of bytes that follow it.
    #[inline(never)]
    fn try_extract_keys(
        &mut self,
        field: usize,
        key_order: KeyOrder,
        batch: &RowBatch<'_>,
        selection: &[u32],
        extract_key: impl Fn(&[u8]) -> Option<(&[u8], usize)>,
    ) -> bool {
        let (bytes, get_field_range) = (batch.bytes, batch.create_span_lookup(field, field));
        for ((row, span), prefix) in selection.iter().zip(&mut self.spans).zip(&mut self.prefixes) {
            let range = get_field_range(*row as usize);
            let Some((key, suffix_len)) = extract_key(&bytes[range.clone()]) else { return false };
            let key_end = range.end - suffix_len;
            *span = ByteSpan::new(key_end - key.len()..key_end);
            *prefix = key_order.get_prefix(key);
        }
        true
    }

    /// Formats a `field` of binary integers as decimal digits. Returns false if some value is anything else.
    fn try_format_integers(&mut self, field: usize, batch: &RowBatch<'_>, selection: &[u32]) -> bool {
        let get_field_range = batch.create_span_lookup(field, field);
        if batch.encoding != Encoding::Binary {
            return false;
        }
        // Slots of a fixed size make each key's address independent of the previous key's length.
        self.encoded.resize(selection.len() * MAX_INTEGER_BYTES, 0);
        let slots = self.encoded.as_chunks_mut().0.iter_mut().zip((0..).step_by(MAX_INTEGER_BYTES));
        selection.iter().zip(&mut self.spans).zip(slots).all(|((row, span), (slot, start))| {
            let Some(number) = BinaryRow::read_integer(&batch.bytes[get_field_range(*row as usize)]) else {
                return false;
            };
            *span = ByteSpan::new(start..start + write_integer(number, slot));
            true
        })
    }

    /// Returns the bytes that the spans index.
    #[inline(always)]
    pub fn get_bytes<'a>(&'a self, batch: &RowBatch<'a>) -> &'a [u8] {
        if self.is_in_place { batch.bytes } else { &self.encoded }
    }

    /// Removes from this vector and from `selection` each row whose entry in `prefixes` is [`NULL_PREFIX`]. `None`
    /// stands for this vector's own prefixes.
    pub fn remove_rejected(&mut self, selection: &mut SelectionVector, prefixes: Option<&[u64]>) {
        if !prefixes.unwrap_or(&self.prefixes).contains(&NULL_PREFIX) {
            return;
        }
        let mut kept_count = 0;
        for index in 0..selection.len() {
            let is_kept = prefixes.unwrap_or(&self.prefixes)[index] != NULL_PREFIX;
            (selection[kept_count], self.spans[kept_count], self.prefixes[kept_count]) =
                (selection[index], self.spans[index], self.prefixes[index]);
            kept_count += usize::from(is_kept);
        }
        selection.truncate(kept_count);
        self.spans.truncate(kept_count);
        self.prefixes.truncate(kept_count);
    }
}
