//! The native types and values that the reader passes to the writer, so that both round-trip exactly.
//!
//! A nested value's native form has its structure and its leaves' cells, but no levels or leaf indexes. So it can be
//! written under any type that is a union of its own type with another.
//! ```text
//! value  = NULL | PRESENT (cell | list | struct)
//! list   = value... END                         a map is a list of structs
//! struct = (PRESENT length_prefixed(name) value)... END
//! ```

use std::any::Any;
use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, TimeUnit};
use spilljoin_common::Result;
use spilljoin_types::{Column, DataType, DeclaredType, NativeType};

use crate::annotations::Annotations;
use crate::type_tree::TypeNode;

pub const NULL: u8 = 0;
pub const PRESENT: u8 = 1;
pub const END: u8 = 2;

/// The type of a column that was read from Parquet.
#[derive(Debug)]
pub struct ParquetColumnType {
    pub tree: TypeNode,
    /// The data type that it was read as. A column that has since been given another does not use this type.
    pub data_type: DataType,
    pub annotations: Annotations,
}

impl ParquetColumnType {
    /// Returns the Parquet type of `column`, if it has one for its current data type.
    pub fn of_column(column: &Column) -> Option<&Self> {
        let native: &dyn Any = column.native_type.as_deref()?;
        native.downcast_ref::<Self>().filter(|native| native.data_type == column.data_type)
    }
}

impl NativeType for ParquetColumnType {
    fn get_declared_type(&self) -> Option<DeclaredType> {
        self.tree.get_primitive_type()?.get_declared_type()
    }

    fn get_duration_units_per_second(&self) -> Option<u32> {
        let ArrowType::Duration(unit) = self.annotations.arrow.as_ref()?.data_type() else { return None };
        Some(match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        })
    }

    fn unify(&self, other: &dyn NativeType, column_name: &str) -> Result<Option<Arc<dyn NativeType>>> {
        let other: &dyn Any = other;
        let Some(other) = other.downcast_ref::<Self>() else { return Ok(None) };
        let annotations = self.annotations.unify(&other.annotations, column_name)?;
        let Some(tree) = self.tree.unify(&other.tree, column_name)? else { return Ok(None) };
        // The annotations describe the values of `self`, and would be wrong for a wider type.
        let annotations = if tree == self.tree { annotations } else { Annotations::default() };
        Ok(Some(Arc::new(Self { tree, data_type: self.data_type.clone(), annotations })))
    }
}
