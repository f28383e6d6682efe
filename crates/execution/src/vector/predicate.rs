//! Evaluates a predicate on vectors, a conjunct at a time.

use spilljoin_common::MemoryPool;
use spilljoin_expr::{Expr, IntegerRange};
use spilljoin_types::{ColumnBatch, FixedType, Value, VectorValues};

use super::dictionary_cache::DictionaryCache;
use super::selection::{map_values, retain_rows};

/// One thread's state of a predicate.
pub(crate) struct VectorPredicate {
    conjuncts: Vec<(Conjunct, DictionaryCache<bool>)>,
    results: Vec<bool>,
}

struct Conjunct {
    expr: Expr,
    /// The column that it reads, if it reads exactly one.
    column: Option<usize>,
    /// The type that the column last had, and the integers of that type that satisfy the conjunct.
    range: Option<(FixedType, Option<IntegerRange>)>,
}

impl VectorPredicate {
    pub fn new(predicate: &Expr, cache_pool: &MemoryPool) -> Self {
        let create_conjunct = |expr: Expr| {
            let columns = expr.list_columns();
            let cache = DictionaryCache::new(&columns, expr.can_fail(), cache_pool);
            (Conjunct { expr, column: columns.as_array().map(|[column]| *column), range: None }, cache)
        };
        let conjuncts = predicate.clone().into_conjuncts().into_iter().map(create_conjunct).collect();
        Self { conjuncts, results: Vec::new() }
    }

    /// Removes from `selection` the rows that do not satisfy the predicate. Returns false if it failed for some row.
    pub fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) -> bool {
        let mut has_no_error = true;
        for (conjunct, cache) in &mut self.conjuncts {
            cache.evaluate(batch, selection, &mut self.results, |batch, selection, out| {
                has_no_error &= conjunct.evaluate(batch, selection, out);
            });
            retain_rows(selection, &self.results, |is_selected| is_selected);
        }
        has_no_error
    }
}

impl Conjunct {
    /// Sets `out` to the result for each row in `selection`. Returns false if it failed for some row.
    fn evaluate(&mut self, batch: &ColumnBatch<'_>, selection: &[u32], out: &mut [bool]) -> bool {
        let Some(vector) = self.column.map(|column| batch.vectors[column]) else {
            return self.evaluate_rows(selection, out, |row, column| batch.vectors[column].get_value(row));
        };
        match vector.values {
            VectorValues::Fixed32(fixed_type, values) if let Some(range) = self.get_range(fixed_type) => {
                let contains = |bytes| range.contains(i32::from_le_bytes(bytes).into());
                map_values((values, vector.indexes), selection, out, false, contains);
            }
            VectorValues::Fixed64(fixed_type, values) if let Some(range) = self.get_range(fixed_type) => {
                let contains = |bytes| range.contains(i64::from_le_bytes(bytes));
                map_values((values, vector.indexes), selection, out, false, contains);
            }
            VectorValues::Text(bytes, spans) => {
                return self.evaluate_rows(selection, out, |row, _| {
                    spans.get(vector.get_index(row) as usize).map_or(Value::Null, |span| Value::text(span.slice(bytes)))
                });
            }
            _ => return self.evaluate_rows(selection, out, |row, _| vector.get_value(row)),
        }
        true
    }

    fn get_range(&mut self, fixed_type: FixedType) -> Option<IntegerRange> {
        self.range.take_if(|(previous_type, _)| *previous_type != fixed_type);
        self.range.get_or_insert_with(|| (fixed_type, self.expr.to_integer_range(fixed_type))).1
    }

    /// The general path. `get_value` takes a row and a column.
    #[inline(never)]
    fn evaluate_rows<'a>(
        &'a self,
        selection: &[u32],
        out: &mut [bool],
        get_value: impl Fn(usize, usize) -> Value<'a>,
    ) -> bool {
        out.iter_mut().zip(selection).all(|(out, row)| {
            let result = self.expr.evaluate_predicate(&|column| get_value(*row as usize, column));
            result.map(|is_selected| *out = is_selected).is_ok()
        })
    }
}
