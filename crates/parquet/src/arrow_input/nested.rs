//! Encodes a value of a nested array as JSON and in the native form of [`crate::native`].

use spilljoin_json::json_len_bound;
use spilljoin_types::Value;

use super::arrays::{BoundArray, Layout};
use super::leaves::{CellBuffer, Scratch};
use crate::error::{FormatError, FormatResult};
use crate::native::{END, PRESENT};
use crate::read::assembly::NestedValue;
use crate::read::file_schema::{Node, Structure};

const STRUCTURE_MISMATCH: FormatError = FormatError::Corrupt("an array does not have the structure of its type");

/// Appends to `output`, within the size limit of the batch in `cells`.
pub struct NestedEncoder<'a> {
    pub output: &'a mut NestedValue,
    pub scratch: &'a mut Scratch,
    pub cells: &'a mut CellBuffer,
    pub keeps_native_values: bool,
}

impl NestedEncoder<'_> {
    /// Appends the value at `index` of `array`, whose type is `node`.
    pub fn push_node(&mut self, array: &BoundArray, index: usize, node: &Node) -> FormatResult<()> {
        let keeps_native_values = self.keeps_native_values;
        let output_bytes = self.output.json.len() + self.output.native.len();
        let (layout, index) = match array.resolve_index(index) {
            Some((Layout::Leaf(leaf), index)) => {
                let value = leaf.get_value(index, self.scratch)?;
                self.cells
                    .check_growth(output_bytes + json_len_bound(&value) * (1 + usize::from(keeps_native_values)))?;
                self.output.push_leaf(&value, keeps_native_values);
                return Ok(());
            }
            resolved => {
                self.cells.check_growth(output_bytes)?;
                let Some(resolved) = resolved else {
                    self.output.push_leaf(&Value::Null, keeps_native_values);
                    return Ok(());
                };
                resolved
            }
        };
        self.output.push_tags(&[PRESENT], keeps_native_values);
        let is_list = matches!(node.structure, Structure::List(..));
        self.output.json.push(if is_list { b'[' } else { b'{' });
        match (layout, &node.structure) {
            (Layout::Struct(columns), Structure::Struct(members)) => {
                for (position, (column, (key, member))) in columns.iter().zip(members).enumerate() {
                    self.output.json.extend((position > 0).then_some(b','));
                    self.output.json.extend_from_slice(key);
                    self.output.push_member_name(member.field.name(), keeps_native_values);
                    self.push_node(column, index, member)?;
                }
            }
            (Layout::List(get_range, elements), structure) => {
                for (position, element_index) in get_range(index).enumerate() {
                    self.output.json.extend((position > 0).then_some(b','));
                    match (structure, &elements.layout) {
                        (Structure::List(_, element), _) => self.push_node(elements, element_index, element)?,
                        (Structure::Map(_, pair), Layout::Struct(columns)) => {
                            self.push_map_entry(columns, element_index, pair)?;
                        }
                        _ => return Err(STRUCTURE_MISMATCH),
                    }
                }
            }
            _ => return Err(STRUCTURE_MISMATCH),
        }
        self.output.json.push(if is_list { b']' } else { b'}' });
        self.output.push_tags(&[END], keeps_native_values);
        Ok(())
    }

    fn push_map_entry(&mut self, columns: &[BoundArray], index: usize, [key, value]: &[Node; 2]) -> FormatResult<()> {
        let key_start = self.output.begin_map_entry(self.keeps_native_values);
        self.push_node(&columns[0], index, key)?;
        self.output.end_map_key(key_start, self.keeps_native_values);
        self.push_node(&columns[1], index, value)?;
        self.output.push_tags(&[END], self.keeps_native_values);
        Ok(())
    }
}
