//! A random table with a column of each scalar type, written as Parquet, JSON Lines and CSV without the engine.

use std::cmp::Ordering;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array,
    RecordBatch, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray, TimestampNanosecondArray,
};
use jiff::SignedDuration;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::case::Random;

const MICROS_PER_DAY: i64 = 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Boolean,
    Integer,
    Decimal,
    Double,
    Single,
    Date,
    Time,
    Timestamp,
    ZonedTimestamp,
    Text,
    Binary,
}

pub const COLUMN_TYPES: [ColumnType; 11] = {
    use ColumnType::*;
    [Boolean, Integer, Decimal, Double, Single, Date, Time, Timestamp, ZonedTimestamp, Text, Binary]
};

/// A value as the model compares it: an integer count of its type's unit, a float or bytes.
#[derive(Clone, Debug)]
pub enum Scalar {
    Units(i128),
    Float(f64),
    Bytes(Vec<u8>),
}

/// Orders values of one type, with NaN above every number and null last.
pub fn compare_scalars(left: &Option<Scalar>, right: &Option<Scalar>) -> Ordering {
    match (left, right) {
        (Some(Scalar::Units(left)), Some(Scalar::Units(right))) => left.cmp(right),
        (Some(Scalar::Bytes(left)), Some(Scalar::Bytes(right))) => left.cmp(right),
        (Some(Scalar::Float(left)), Some(Scalar::Float(right))) => {
            left.partial_cmp(right).unwrap_or(left.is_nan().cmp(&right.is_nan()))
        }
        _ => left.is_none().cmp(&right.is_none()),
    }
}

impl ColumnType {
    pub fn get_name(self) -> String {
        format!("{self:?}_key").to_lowercase()
    }

    fn generate_value(self, rng: &mut Random<'_>) -> Scalar {
        let small = rng.next_below(41) as i64 - 20;
        let units = |choices: &[i64], rng: &mut Random<'_>| Scalar::Units((rng.choose(choices) + small).into());
        match self {
            Self::Boolean => Scalar::Units(rng.next_below(2) as i128),
            Self::Integer => units(&[0, 0, 1000, -(1 << 53), 1 << 62], rng),
            Self::Decimal => Scalar::Units(i128::from(small) * rng.choose(&[1, 500, 1000, 10_i128.pow(24)])),
            Self::Double => {
                let scale = rng.choose(&[1.0, 0.1, 0.25, 1e-9, 2.0_f64.powi(62), 1e23, 1e300]);
                let non_finite = rng.choose(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
                Scalar::Float(if rng.one_in(30) { non_finite } else { small as f64 * scale })
            }
            Self::Single => Scalar::Float((small as f32 * rng.choose(&[1.0, 0.1, 123_456_792.0, 1e20])).into()),
            Self::Date => units(&[0, 19_800, -600_000], rng),
            Self::Time => Scalar::Units(((small + 20) * rng.choose(&[1, 500_000, 1_800_000_000])).into()),
            Self::Timestamp | Self::ZonedTimestamp => {
                let step = rng.choose(&[1, 500_000, 3_600_000_000, MICROS_PER_DAY]);
                Scalar::Units((rng.choose(&[0, 19_800 * MICROS_PER_DAY]) + small * step).into())
            }
            Self::Text => Scalar::Bytes(format!("{}{small}", rng.choose(&["", "0", "k", "é,"])).into()),
            Self::Binary => Scalar::Bytes((0..=rng.next_below(2)).map(|_| rng.choose(&[0, 1, 9, 16, 255])).collect()),
        }
    }

    /// Formats `value` in a random valid notation. JSON has the same strings as CSV, since two texts compare as text.
    fn format_value(self, value: &Scalar, is_json: bool, rng: &mut Random<'_>) -> String {
        let quote = |text: String| if is_json { format!("\"{}\"", text.replace('\\', "\\\\")) } else { text };
        let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
        let after_epoch = |micros: i128| epoch + SignedDuration::from_micros(micros as i64);
        match (self, value) {
            (Self::Boolean, Scalar::Units(truth)) if is_json => (*truth == 1).to_string(),
            (Self::Boolean, Scalar::Units(truth)) => {
                rng.choose(&[["false", "true"], ["f", "t"], ["0", "1"], ["False", "True"]])[*truth as usize].into()
            }
            (Self::Integer, Scalar::Units(number)) if is_json => number.to_string(),
            (Self::Integer, Scalar::Units(number)) => match rng.next_below(4) {
                0 => format!("{number:04}"),
                1 => format!("{number}.0"),
                _ => number.to_string(),
            },
            (Self::Decimal, Scalar::Units(units)) => {
                let (sign, magnitude) = (if *units < 0 { "-" } else { "" }, units.abs());
                format!("{sign}{}.{:03}{}", magnitude / 1000, magnitude % 1000, rng.choose(&["", "0"]))
            }
            (_, Scalar::Float(number)) if !number.is_finite() && is_json => {
                quote(number.to_string().replace("inf", "Infinity"))
            }
            (Self::Double, Scalar::Float(number)) if rng.one_in(2) => format!("{number:e}"),
            (Self::Double, Scalar::Float(number)) => format!("{number:?}"),
            (Self::Single, Scalar::Float(number)) => format!("{:?}", *number as f32),
            (Self::Date, Scalar::Units(days)) => {
                quote(after_epoch(days * i128::from(MICROS_PER_DAY)).date().to_string())
            }
            (Self::Time, Scalar::Units(micros)) => quote(after_epoch(*micros).strftime("%H:%M:%S%.6f").to_string()),
            (Self::Timestamp, Scalar::Units(micros)) => quote(after_epoch(*micros).strftime("%F %T%.f").to_string()),
            (Self::ZonedTimestamp, Scalar::Units(micros)) => {
                quote(after_epoch(micros + 3_600_000_000).strftime("%F %T%.f+01").to_string())
            }
            (Self::Text, Scalar::Bytes(bytes)) => quote(String::from_utf8(bytes.clone()).unwrap()),
            (Self::Binary, Scalar::Bytes(bytes)) => {
                quote(bytes.iter().fold("\\x".into(), |hex, byte| format!("{hex}{byte:02x}")))
            }
            _ => unreachable!(),
        }
    }

    fn build_array(self, values: &[Option<Scalar>]) -> ArrayRef {
        let units = values.iter().map(|value| if let Some(Scalar::Units(units)) = value { Some(*units) } else { None });
        let floats =
            values.iter().map(|value| if let Some(Scalar::Float(float)) = value { Some(*float) } else { None });
        let bytes = values.iter().map(|value| if let Some(Scalar::Bytes(bytes)) = value { Some(bytes) } else { None });
        let integers = units.clone().map(|units| units.map(|units| units as i64));
        match self {
            Self::Boolean => Arc::new(BooleanArray::from_iter(integers.map(|truth| Some(truth? == 1)))),
            Self::Integer => Arc::new(Int64Array::from_iter(integers)),
            Self::Decimal => Arc::new(Decimal128Array::from_iter(units).with_precision_and_scale(30, 3).unwrap()),
            Self::Double => Arc::new(Float64Array::from_iter(floats)),
            Self::Single => Arc::new(Float32Array::from_iter(floats.map(|float| Some(float? as f32)))),
            Self::Date => Arc::new(Date32Array::from_iter(integers.map(|days| Some(days? as i32)))),
            Self::Time => Arc::new(Time64MicrosecondArray::from_iter(integers)),
            Self::Timestamp => {
                Arc::new(TimestampNanosecondArray::from_iter(integers.map(|micros| Some(micros? * 1000))))
            }
            Self::ZonedTimestamp => Arc::new(TimestampMicrosecondArray::from_iter(integers).with_timezone("UTC")),
            Self::Text => Arc::new(StringArray::from_iter(bytes.map(|bytes| str::from_utf8(bytes?).ok()))),
            Self::Binary => Arc::new(BinaryArray::from_iter(bytes)),
        }
    }
}

/// The values of each of [`COLUMN_TYPES`]. The files also have a column `row` with each row's index.
pub struct TypedTable {
    pub columns: Vec<Vec<Option<Scalar>>>,
    pub row_count: usize,
}

impl TypedTable {
    pub fn generate(rng: &mut Random<'_>) -> Self {
        let row_count = 20 + rng.next_below(30);
        let generate_column = |column_type: &ColumnType| {
            (0..row_count).map(|_| (!rng.one_in(10)).then(|| column_type.generate_value(rng))).collect()
        };
        Self { columns: COLUMN_TYPES.iter().map(generate_column).collect(), row_count }
    }

    /// Writes the table into `directory`, and returns the paths of its Parquet, JSON Lines and CSV files.
    pub fn write_files(&self, directory: &Path, rng: &mut Random<'_>) -> [PathBuf; 3] {
        let paths = ["parquet", "jsonl", "csv"].map(|extension| directory.join(format!("table.{extension}")));
        let names: Vec<_> = ["row".into()].into_iter().chain(COLUMN_TYPES.map(ColumnType::get_name)).collect();

        let indexes: ArrayRef = Arc::new(Int64Array::from_iter_values(0..self.row_count as i64));
        let arrays =
            COLUMN_TYPES.iter().zip(&self.columns).map(|(column_type, values)| column_type.build_array(values));
        let batch = RecordBatch::try_from_iter(names.iter().zip([indexes].into_iter().chain(arrays))).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(16)).build();
        let mut parquet =
            ArrowWriter::try_new(File::create(&paths[0]).unwrap(), batch.schema(), Some(properties)).unwrap();
        parquet.write(&batch).unwrap();
        parquet.close().unwrap();

        let (mut json, mut csv) = (String::new(), csv::Writer::from_path(&paths[2]).unwrap());
        csv.write_record(&names).unwrap();
        for row in 0..self.row_count {
            let members = names.iter().zip(self.format_row(row, true, rng));
            json += &format!(
                "{{{}}}\n",
                Vec::from_iter(members.map(|(name, text)| format!("\"{name}\":{text}"))).join(",")
            );
            csv.write_record(self.format_row(row, false, rng)).unwrap();
        }
        std::fs::write(&paths[1], json).unwrap();
        paths
    }

    fn format_row(&self, row: usize, is_json: bool, rng: &mut Random<'_>) -> Vec<String> {
        let fields = COLUMN_TYPES.iter().zip(&self.columns).map(|(column_type, values)| match &values[row] {
            Some(value) => column_type.format_value(value, is_json, rng),
            None => (if is_json { "null" } else { "" }).into(),
        });
        [row.to_string()].into_iter().chain(fields).collect()
    }
}
