//! Binds an Arrow array to the schema tree of its column, hiding the differences between Arrow's layouts.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, GenericListViewArray, OffsetSizeTrait, downcast_dictionary_array, downcast_run_array};
use arrow_buffer::{ArrowNativeType, NullBuffer, OffsetBuffer};
use arrow_schema::DataType as ArrowType;

use super::leaves::{LeafArray, bind_leaf};
use crate::error::{FormatError, FormatResult};
use crate::read::file_schema::{LeafType, Node, Structure};

const STRUCTURE_MISMATCH: FormatError = FormatError::Unsupported("a nested Arrow type");

type IndexLookup<T> = Box<dyn Fn(usize) -> T + Send + Sync>;

/// An array with the readers of its descendants.
pub struct BoundArray {
    /// The nulls of this level. A leaf applies its own.
    nulls: Option<NullBuffer>,
    pub layout: Layout,
}

pub enum Layout {
    Leaf(Box<dyn LeafArray>),
    Struct(Vec<BoundArray>),
    /// The range of each list's elements, and the elements. Those of a map are structs of a key and a value.
    List(IndexLookup<Range<usize>>, Box<BoundArray>),
    /// A dictionary or run-end encoding: the index of each row's value, and the values.
    Encoded(IndexLookup<usize>, Box<BoundArray>),
}

impl BoundArray {
    /// Binds `array`, whose type is `node`. `leaf_types` are those of the whole schema.
    pub fn new(array: &dyn Array, node: &Node, leaf_types: &[LeafType]) -> FormatResult<Self> {
        let bind_values = |values: &dyn Array| Self::new(values, node, leaf_types).map(Box::new);
        let layout = match (array.data_type(), &node.structure) {
            (ArrowType::Dictionary(..), _) => downcast_dictionary_array! {
                array => {
                    let keys = array.keys().values().clone();
                    Layout::Encoded(Box::new(move |index| keys[index].as_usize()), bind_values(array.values())?)
                }
                _ => return Err(STRUCTURE_MISMATCH),
            },
            (ArrowType::RunEndEncoded(..), _) => downcast_run_array! {
                array => {
                    let run_ends = array.run_ends().clone();
                    let find_run = move |index| run_ends.get_physical_index(index);
                    Layout::Encoded(Box::new(find_run), bind_values(array.values())?)
                }
                _ => return Err(STRUCTURE_MISMATCH),
            },
            (_, Structure::Leaf) => {
                let leaf = bind_leaf(array, leaf_types[node.leaves.start].primitive)?;
                return Ok(Self { nulls: None, layout: Layout::Leaf(leaf) });
            }
            (_, Structure::Struct(members)) => bind_struct(array, members.iter().map(|(_, node)| node), leaf_types)?,
            (_, Structure::List(_, element)) => {
                let (get_range, elements) = split_list(array)?;
                Layout::List(get_range, Self::new(elements, element, leaf_types)?.into())
            }
            (_, Structure::Map(_, pair)) => {
                let (get_range, entries) = split_list(array)?;
                Layout::List(
                    get_range,
                    Self { nulls: None, layout: bind_struct(entries, pair.iter(), leaf_types)? }.into(),
                )
            }
        };
        Ok(Self { nulls: array.nulls().cloned(), layout })
    }

    /// Returns the unencoded array and the index that hold the value at `index`; `None` if a validity bitmap above the
    /// leaves makes it null.
    #[inline]
    pub fn resolve_index(&self, mut index: usize) -> Option<(&Layout, usize)> {
        let mut array = self;
        loop {
            if array.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                return None;
            }
            let Layout::Encoded(get_index, values) = &array.layout else { return Some((&array.layout, index)) };
            (array, index) = (values, get_index(index));
        }
    }
}

fn bind_struct<'a>(
    array: &dyn Array,
    members: impl Iterator<Item = &'a Node>,
    leaf_types: &[LeafType],
) -> FormatResult<Layout> {
    let columns = array.as_struct_opt().ok_or(STRUCTURE_MISMATCH)?.columns();
    let bound = columns.iter().zip(members).map(|(column, member)| BoundArray::new(column, member, leaf_types));
    bound.collect::<FormatResult<_>>().map(Layout::Struct)
}

/// Returns the element ranges and the elements of any kind of list, or of a map.
fn split_list(array: &dyn Array) -> FormatResult<(IndexLookup<Range<usize>>, &dyn Array)> {
    Ok(match array.data_type() {
        ArrowType::List(_) => (bind_offsets(array.as_list::<i32>().offsets()), array.as_list::<i32>().values()),
        ArrowType::LargeList(_) => (bind_offsets(array.as_list::<i64>().offsets()), array.as_list::<i64>().values()),
        ArrowType::Map(..) => (bind_offsets(array.as_map().offsets()), array.as_map().entries()),
        ArrowType::ListView(_) => split_list_view(array.as_list_view::<i32>()),
        ArrowType::LargeListView(_) => split_list_view(array.as_list_view::<i64>()),
        ArrowType::FixedSizeList(_, length) => {
            let length = length.as_usize();
            (Box::new(move |index| index * length..(index + 1) * length), array.as_fixed_size_list().values())
        }
        _ => return Err(STRUCTURE_MISMATCH),
    })
}

fn bind_offsets<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> IndexLookup<Range<usize>> {
    let offsets = offsets.clone();
    Box::new(move |index| offsets[index].as_usize()..offsets[index + 1].as_usize())
}

fn split_list_view<O: OffsetSizeTrait>(array: &GenericListViewArray<O>) -> (IndexLookup<Range<usize>>, &dyn Array) {
    let (offsets, sizes) = (array.offsets().clone(), array.sizes().clone());
    (Box::new(move |index| offsets[index].as_usize()..(offsets[index] + sizes[index]).as_usize()), array.values())
}
