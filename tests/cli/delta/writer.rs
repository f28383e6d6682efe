//! Writes the parts of a Delta table: commits, checkpoints, data files and deletion vectors.

use std::sync::Arc;

use parquet::arrow::{ArrowWriter, parquet_to_arrow_schema};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;
use roaring::RoaringTreemap;
use serde_json::{Value, json};

use crate::support::TestDirectory;

/// The file of the vectors that [`write_deletion_vectors`] stores.
pub const VECTOR_FILE: &str = "t/dv/deletion_vector_00000000-0000-0000-0000-000000000000.bin";
const BITMAP_MAGIC: u32 = 1_681_511_377;
const Z85_DIGITS: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";

/// Returns the declaration of a map of strings in Parquet's schema language.
fn declare_map(name: &str) -> String {
    let entry = "required binary key (STRING); optional binary value (STRING);";
    format!("optional group {name} (MAP) {{ repeated group key_value {{ {entry} }} }}")
}

fn declare_list(name: &str) -> String {
    format!("optional group {name} (LIST) {{ repeated group list {{ optional binary element (STRING); }} }}")
}

/// Returns a Parquet file of the JSON `rows`, whose `fields` are in Parquet's schema language.
pub fn encode_parquet(fields: &str, rows: &[Value], row_group_rows: usize) -> Vec<u8> {
    let root = parse_message_type(&format!("message schema {{ {fields} }}")).unwrap();
    let schema = Arc::new(parquet_to_arrow_schema(&SchemaDescriptor::new(root.into()), None).unwrap());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(row_group_rows))
        .set_write_batch_size(100)
        .set_data_page_row_count_limit(300);
    let mut writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build())).unwrap();
    let mut decoder = arrow_json::ReaderBuilder::new(schema).build_decoder().unwrap();
    for rows in rows.chunks(1024) {
        decoder.serialize(rows).unwrap();
        writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
    }
    writer.into_inner().unwrap()
}

/// Writes the data file `name` of the table `t`, and returns its `add` action.
pub fn write_data_file(dir: &TestDirectory, name: &str, fields: &str, rows: &[Value]) -> Value {
    let bytes = encode_parquet(fields, rows, 1 << 20);
    dir.write(&format!("t/{name}"), &bytes);
    set_field(create_add(name), "size", bytes.len())
}

/// Writes a data file whose only column is `k`.
pub fn write_keys(dir: &TestDirectory, name: &str, keys: impl IntoIterator<Item = i64>) -> Value {
    write_data_file(dir, name, "optional int64 k;", &Vec::from_iter(keys.into_iter().map(|key| json!({ "k": key }))))
}

pub fn get_log_path(version: u64, extension: &str) -> String {
    format!("t/_delta_log/{version:020}.{extension}")
}

pub fn format_actions(actions: &[Value]) -> String {
    actions.iter().map(|action| format!("{action}\n")).collect()
}

pub fn write_commit(dir: &TestDirectory, version: u64, actions: &[Value]) {
    dir.write(&get_log_path(version, "json"), format_actions(actions));
}

pub fn encode_checkpoint(actions: &[Value]) -> Vec<u8> {
    let [partition_values, options, configuration] = ["partitionValues", "options", "configuration"].map(declare_map);
    let [partitions, readers, writers] = ["partitionColumns", "readerFeatures", "writerFeatures"].map(declare_list);
    let fields = format!(
        "optional group add {{
            optional binary path (STRING); {partition_values} optional int64 size; optional int64 modificationTime;
            optional boolean dataChange; optional binary stats (STRING);
            optional group deletionVector {{
                optional binary storageType (STRING); optional binary pathOrInlineDv (STRING); optional int32 offset;
                optional int32 sizeInBytes; optional int64 cardinality;
            }}
        }}
        optional group metaData {{
            optional binary id (STRING); optional group format {{ optional binary provider (STRING); {options} }}
            optional binary schemaString (STRING); {partitions} {configuration}
        }}
        optional group protocol {{
            optional int32 minReaderVersion; optional int32 minWriterVersion; {readers} {writers}
        }}"
    );
    encode_parquet(&fields, actions, 1 << 20)
}

pub fn create_protocol(features: &[&str]) -> Value {
    json!({ "protocol": {
        "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features
    }})
}

pub fn create_field(name: &str, data_type: impl Into<Value>) -> Value {
    json!({ "name": name, "type": data_type.into(), "nullable": true, "metadata": {} })
}

pub fn create_struct(fields: &[Value]) -> Value {
    json!({ "type": "struct", "fields": fields })
}

pub fn create_metadata(fields: &[Value], partition_columns: &[&str]) -> Value {
    json!({ "metaData": {
        "id": "test", "format": { "provider": "parquet", "options": {} }, "configuration": {},
        "schemaString": create_struct(fields).to_string(), "partitionColumns": partition_columns
    }})
}

/// Returns the first actions of a table with `columns`, which are names and primitive types.
pub fn create_table(columns: &[(&str, &str)], partition_columns: &[&str]) -> Vec<Value> {
    let fields = Vec::from_iter(columns.iter().map(|(name, data_type)| create_field(name, *data_type)));
    let protocol = create_protocol(&["deletionVectors", "timestampNtz", "typeWidening"]);
    vec![protocol, create_metadata(&fields, partition_columns)]
}

pub fn create_add(uri: &str) -> Value {
    json!({ "add": { "path": uri, "partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": true } })
}

/// Returns the `add` action with `value` in its field `name`.
pub fn set_field(mut add: Value, name: &str, value: impl Into<Value>) -> Value {
    add["add"][name] = value.into();
    add
}

/// Returns the action that removes the file of `add`.
pub fn create_remove(add: &Value) -> Value {
    json!({ "remove": { "path": add["add"]["path"], "dataChange": true, "deletionVector": add["add"]["deletionVector"] } })
}

fn encode_bitmap(rows: &[u64]) -> Vec<u8> {
    let (mut bytes, mut bitmap) = (BITMAP_MAGIC.to_le_bytes().to_vec(), RoaringTreemap::from_iter(rows));
    bitmap.optimize();
    bitmap.serialize_into(&mut bytes).unwrap();
    bytes
}

/// Returns the descriptor that contains the deletion vector of `rows`.
pub fn create_inline_vector(rows: &[u64]) -> Value {
    let mut bytes = encode_bitmap(rows);
    let size = bytes.len();
    bytes.resize(size.next_multiple_of(4), 0);
    let encode_word = |word: &[u8; 4]| {
        [4, 3, 2, 1, 0]
            .map(|power| char::from(Z85_DIGITS[(u32::from_be_bytes(*word) / 85_u32.pow(power) % 85) as usize]))
    };
    let text: String = bytes.as_chunks().0.iter().flat_map(encode_word).collect();
    json!({ "storageType": "i", "pathOrInlineDv": text, "sizeInBytes": size, "cardinality": rows.len() })
}

/// Writes a deletion vector for each list of `vectors` to [`VECTOR_FILE`], and returns their descriptors.
pub fn write_deletion_vectors(dir: &TestDirectory, vectors: &[Vec<u64>]) -> Vec<Value> {
    let (mut file, mut descriptors) = (vec![1], Vec::new());
    for rows in vectors {
        let (bitmap, mut checksum) = (encode_bitmap(rows), flate2::Crc::new());
        checksum.update(&bitmap);
        descriptors.push(json!({
            "storageType": "u", "pathOrInlineDv": format!("dv{}", "0".repeat(20)), "offset": file.len(),
            "sizeInBytes": bitmap.len(), "cardinality": rows.len()
        }));
        file.extend([&(bitmap.len() as u32).to_be_bytes()[..], &bitmap, &checksum.sum().to_be_bytes()].concat());
    }
    dir.write(VECTOR_FILE, file);
    descriptors
}

/// Creates the table `t` with the column `k`. Version 0 has 1 to 3, version 1 adds 4 and 5 and has a checkpoint, and
/// version 2 deletes 2 with a deletion vector.
pub fn create_versioned_table() -> TestDirectory {
    let dir = TestDirectory::with_files(&[("keys.csv", "k,name\n1,one\n2,two\n4,four\n9,nine\n")]);
    let (first, second) = (write_keys(&dir, "a.parquet", 1..=3), write_keys(&dir, "b.parquet", 4..=5));
    let mut actions = [create_table(&[("k", "long")], &[]), vec![first.clone()]].concat();
    write_commit(&dir, 0, &actions);
    write_commit(&dir, 1, std::slice::from_ref(&second));
    actions.push(second);
    dir.write(&get_log_path(1, "checkpoint.parquet"), encode_checkpoint(&actions));
    dir.write("t/_delta_log/_last_checkpoint", r#"{"version":1,"size":4}"#);
    let descriptor = write_deletion_vectors(&dir, &[vec![1]]).remove(0);
    write_commit(&dir, 2, &[create_remove(&first), set_field(first, "deletionVector", descriptor)]);
    dir
}
