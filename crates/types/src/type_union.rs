//! Type unification: the common supertype of two columns.

use spilljoin_common::{Error, Result, format_for_message};

use crate::{Column, DataType};

/// Returns a column with the name of `left` that can represent the values of both columns. It keeps their native type
/// if they agree logically. Unrelated types give [`DataType::Mixed`]. A zoned timestamp with an unzoned one is an
/// error, and so are durations of two units.
///
/// Three unions cannot represent every value, and a sink rejects the values outside the result: decimals that need over
/// 38 digits together, a float with an exact type of over 15 digits, and nanoseconds with years outside 1678 to 2261.
pub fn unify_columns(left: &Column, right: &Column) -> Result<Column> {
    let name = left.name.clone();
    match (&left.data_type, &right.data_type) {
        (_, DataType::Null) => return Ok(left.clone()),
        (DataType::Null, _) | (DataType::Date, DataType::Timestamp { .. }) => {
            return Ok(Column { name, ..right.clone() });
        }
        (DataType::Timestamp { .. }, DataType::Date) => return Ok(left.clone()),
        (DataType::Timestamp { zoned: left_zoned }, DataType::Timestamp { zoned }) if left_zoned != zoned => {
            let (left, right) = (format_for_message(&left.name), format_for_message(&right.name));
            let columns = if left == right {
                format!("column \"{left}\" mixes")
            } else {
                format!("columns \"{left}\" and \"{right}\" mix")
            };
            return Err(Error::usage(format!("{columns} a zoned and an unzoned timestamp"))
                .remedy("convert the unzoned one with CAST(… AS TIMESTAMPTZ)"));
        }
        _ => {}
    }
    let data_type = unify_data_types(&left.data_type, &right.data_type);
    if left.data_type == right.data_type
        && let (Some(left_native), Some(right_native)) = (&left.native_type, &right.native_type)
        && let Some(native) = left_native.unify(&**right_native, &name)?
    {
        return Ok(Column { name, data_type, native_type: Some(native) });
    }
    let has_native = left.native_type.is_some() || right.native_type.is_some();
    match (left.get_declared_type(), right.get_declared_type()) {
        (Some(left), Some(right)) if has_native && data_type != DataType::Mixed => {
            Ok(Column::declared(name, data_type, left.widen(right)))
        }
        _ => Ok(Column::new(name, data_type)),
    }
}

fn unify_data_types(left: &DataType, right: &DataType) -> DataType {
    use DataType::{Decimal, DelimitedText, Float, Int, List, Nested, Null, Number, Struct, Text};
    match (left, right) {
        _ if left == right => left.clone(),
        (Null, data_type) | (data_type, Null) => data_type.clone(),
        (DelimitedText | Text, DelimitedText | Text) => Text,
        (Decimal { scale: left }, Decimal { scale: right }) => Decimal { scale: *left.max(right) },
        (Int, data_type @ Decimal { .. }) | (data_type @ Decimal { .. }, Int) => data_type.clone(),
        (Int | Decimal { .. } | Number, Int | Decimal { .. } | Number) => Number,
        (Int | Decimal { .. } | Number | Float, Int | Decimal { .. } | Number | Float) => Float,
        (List(left), List(right)) => List(Box::new(unify_data_types(left, right))),
        (Struct(left), Struct(right)) => {
            let mut fields = left.clone();
            for (name, data_type) in right {
                match fields.iter_mut().find(|(own_name, _)| own_name == name) {
                    Some((_, own_type)) => *own_type = unify_data_types(own_type, data_type),
                    None => fields.push((name.clone(), data_type.clone())),
                }
            }
            Struct(fields)
        }
        (List(_) | Struct(_) | Nested, List(_) | Struct(_) | Nested) => Nested,
        _ => DataType::Mixed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeclaredType::{self, Decimal, Float32, Float64, Integer, Timestamp};
    use crate::TimeUnit;

    fn create_column(declared_type: DeclaredType) -> Column {
        let data_type = match declared_type {
            Integer { bits: 64, signed: false } => DataType::Decimal { scale: 0 },
            Integer { .. } => DataType::Int,
            Decimal { scale, .. } => DataType::Decimal { scale },
            Float32 | Float64 => DataType::Float,
            DeclaredType::Time(_) => DataType::Time,
            Timestamp(_) => DataType::Timestamp { zoned: true },
        };
        Column::declared("x", data_type, declared_type)
    }

    #[test]
    fn union_is_the_narrowest_common_type() {
        let integer = |bits, signed| Integer { bits, signed };
        let decimal = |precision, scale| Decimal { precision, scale };
        for (left, right, expected) in [
            (integer(32, true), integer(64, true), integer(64, true)),
            (integer(8, true), integer(16, false), integer(32, true)),
            (integer(8, false), integer(64, false), integer(64, false)),
            (integer(8, true), integer(64, false), decimal(20, 0)),
            (decimal(9, 2), decimal(9, 2), decimal(9, 2)),
            (decimal(9, 2), decimal(5, 4), decimal(11, 4)),
            (decimal(9, 2), integer(64, true), decimal(21, 2)),
            (decimal(38, 0), decimal(9, 2), decimal(38, 2)),
            (Float32, Float32, Float32),
            (Float32, integer(32, true), Float64),
            (Timestamp(TimeUnit::Millisecond), Timestamp(TimeUnit::Nanosecond), Timestamp(TimeUnit::Nanosecond)),
        ] {
            for (left, right) in [(left, right), (right, left)] {
                let unified = unify_columns(&create_column(left), &create_column(right)).unwrap();
                assert_eq!(
                    (unified.get_declared_type(), unified.data_type),
                    (Some(expected), create_column(expected).data_type)
                );
            }
        }
    }

    #[test]
    fn null_takes_the_other_type_and_unrelated_types_are_mixed() {
        let unify_with =
            |data_type| unify_columns(&Column::new("y", data_type), &create_column(Timestamp(TimeUnit::Nanosecond)));
        let unified = unify_with(DataType::Null).unwrap();
        assert_eq!((unified.get_declared_type(), &*unified.name), (Some(Timestamp(TimeUnit::Nanosecond)), "y"));
        assert_eq!(unify_with(DataType::Int).unwrap().data_type, DataType::Mixed);
        assert!(unify_with(DataType::Timestamp { zoned: false }).is_err());
    }
}
