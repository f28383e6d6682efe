//! A consumer of the Arrow C stream interface. Unlike the Arrow library's, it accepts the null arrays of Polars, and
//! names a column whose type it cannot import.
#![allow(unsafe_code, reason = "a stream is a C struct of callbacks")]

use std::ffi::{CStr, c_void};

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader, StructArray};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use spilljoin::{Error, Result};
use spilljoin_parquet::create_arrow_type_error;

use crate::producer_threads::ProducerRegistration;

/// The leading fields of the specification's `struct ArrowArray`, which are private in [`FFI_ArrowArray`].
#[repr(C)]
struct ArrayHeader {
    length: i64,
    null_count: i64,
    offset: i64,
    buffer_count: i64,
    child_count: i64,
    buffers: *mut *const c_void,
    children: *mut *mut ArrayHeader,
}

pub(crate) struct CStreamReader {
    /// It is not released.
    stream: FFI_ArrowArrayStream,
    c_schema: FFI_ArrowSchema,
    schema: SchemaRef,
    /// Set by the first read, and dropped after the stream.
    registration: Option<ProducerRegistration>,
}

/// Moves the stream out of `capsule`, the result of `__arrow_c_stream__`.
pub(crate) fn take_stream(capsule: &Bound<'_, PyCapsule>) -> PyResult<FFI_ArrowArrayStream> {
    let pointer = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: the PyCapsule interface requires a capsule of this name to point to an `ArrowArrayStream`. The move leaves
    // a released stream, which the capsule's destructor skips.
    Ok(unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) })
}

impl CStreamReader {
    /// Reads the schema of `stream`, which must be that of a table.
    pub fn new(mut stream: FFI_ArrowArrayStream) -> Result<Self> {
        let (Some(get_schema), Some(_)) = (stream.get_schema(), stream.release()) else {
            return Err(Error::usage("this Arrow stream has been released"));
        };
        let mut c_schema = FFI_ArrowSchema::empty();
        // SAFETY: `stream` is not released, `get_schema` is its own callback, and `c_schema` is valid for writing.
        if unsafe { get_schema(&raw mut stream, &raw mut c_schema) } != 0 {
            return Err(Error::data(format!("the Arrow stream has no schema: {}", get_last_error(&mut stream))));
        }
        if c_schema.format() != "+s" {
            let error = Error::usage("this Arrow stream is one column, not a table");
            return Err(error.remedy("pass a data frame or a table"));
        }
        if let Some(column) = c_schema.children().find(|column| Field::try_from(*column).is_err()) {
            return Err(create_arrow_type_error(column.name().unwrap_or_default(), column.format()));
        }
        let schema = Schema::try_from(&c_schema).map_err(|error| Error::data(error.to_string()))?;
        Ok(Self { stream, c_schema, schema: schema.into(), registration: None })
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        self.registration.get_or_insert_with(ProducerRegistration::for_current_thread);
        let get_next = self.stream.get_next().ok_or(ArrowError::CDataInterface("get_next is null".into()))?;
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: the stream is not released, `get_next` is its own callback, and `array` is valid for writing.
        if unsafe { get_next(&raw mut self.stream, &raw mut array) } != 0 {
            return Err(ArrowError::ExternalError(get_last_error(&mut self.stream).into()));
        }
        if array.is_released() {
            return Ok(None);
        }
        // SAFETY: the interface requires each array of a stream to be valid and to have the stream's schema.
        let data = unsafe {
            remove_null_buffers((&raw mut array).cast(), &self.c_schema);
            from_ffi_and_data_type(array, DataType::Struct(self.schema.fields().clone()))?
        };
        let options = RecordBatchOptions::new().with_row_count(Some(data.len()));
        let (_, columns, _) = StructArray::from(data).into_parts();
        RecordBatch::try_new_with_options(self.schema(), columns, &options).map(Some)
    }
}

/// Returns the message of the call to `stream` that has just failed.
fn get_last_error(stream: &mut FFI_ArrowArrayStream) -> String {
    // SAFETY: both callers have just had an error from `stream`, which is not released.
    let message = stream.get_last_error().map(|get_last_error| unsafe { get_last_error(stream) });
    let Some(message) = message.filter(|message| !message.is_null()) else { return "no message".into() };
    // SAFETY: the message is a C string that stays valid until the next call to `stream`.
    unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned()
}

/// Polars gives an array of the null type one unused buffer, where the specification has none.
///
/// # Safety
/// `array` must point to a valid array of the type `schema`, to which the caller has exclusive access.
unsafe fn remove_null_buffers(array: *mut ArrayHeader, schema: &FFI_ArrowSchema) {
    // SAFETY: a valid array has `child_count` pointers to valid children, whose types are the children of `schema`.
    unsafe {
        if schema.format() == "n" {
            (*array).buffer_count = 0;
        }
        for (index, child_schema) in schema.children().enumerate().take((*array).child_count as usize) {
            remove_null_buffers(*(*array).children.add(index), child_schema);
        }
    }
}

impl Iterator for CStreamReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_batch().transpose()
    }
}

impl RecordBatchReader for CStreamReader {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}
