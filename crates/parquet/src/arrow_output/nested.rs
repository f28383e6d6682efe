//! Builds the array of a nested column. Its values are shredded into leaves, and the repetition and definition levels
//! of each list's or struct's first leaf then give its offsets and validity.

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{Buffer, NullBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType as ArrowType};
use spilljoin_common::{Error, Result};
use spilljoin_types::Value;

use super::leaf::LeafBuilder;
use super::types::list_children;
use crate::type_tree::{Content, TypeNode};
use crate::write::{LeafSink, ShredNode, Shredder};

/// The memory that an entry is charged for its levels and for the offsets of its lists, in buffers that double.
const ENTRY_BYTES: usize = 40;
/// The capacity for an entry's slot while its buffer doubles, as a multiple of its size.
const SLOT_COPIES: usize = 3;

/// The position of an array among the levels of its column.
#[derive(Clone, Default)]
struct Nesting {
    /// The number of enclosing lists. An entry with a higher repetition level continues the previous slot.
    list_depth: u8,
    /// For each definition level at which the array's value is absent, the null slots that an entry adds to it. That is
    /// zero below a list of variable size, and otherwise the product of the sizes of the enclosing null lists.
    null_slot_counts: Vec<usize>,
}

impl Nesting {
    /// Returns the nesting of the elements of a list with this nesting.
    fn enter_list(&self, list_type: &ArrowType) -> Self {
        let size = if let ArrowType::FixedSizeList(_, size) = list_type { *size as usize } else { 0 };
        let null_slot_counts = self.null_slot_counts.iter().map(|count| count.saturating_mul(size));
        // The next level is that of an empty list.
        Self { list_depth: self.list_depth + 1, null_slot_counts: null_slot_counts.chain([0]).collect() }
    }

    /// Returns the number of null slots for an entry at the level `definition`, or `None` if it has a value.
    fn get_null_slot_count(&self, definition: u8) -> Option<usize> {
        self.null_slot_counts.get(usize::from(definition)).copied()
    }
}

struct NestedLeaf {
    builder: LeafBuilder,
    nesting: Nesting,
    /// The repetition and definition level of each entry.
    levels: Vec<(u8, u8)>,
}

impl LeafSink for NestedLeaf {
    fn push_entry(&mut self, repetition: u8, definition: u8, value: &Value<'_>) -> Option<()> {
        self.levels.push((repetition, definition));
        if let Some(null_count) = self.nesting.get_null_slot_count(definition) {
            self.builder.push_nulls(null_count);
        } else if !self.builder.try_push_unconverted(value) {
            self.builder.push_converted(value)?;
        }
        Some(())
    }
}

/// One array of a nested column. It is a leaf if it has no children.
struct ArrayNode {
    data_type: ArrowType,
    nesting: Nesting,
    first_leaf: usize,
    children: Vec<ArrayNode>,
}

pub struct NestedBuilder {
    shred_node: ShredNode,
    root: ArrayNode,
    leaves: Vec<NestedLeaf>,
    seen_members: Vec<bool>,
    /// The memory that each entry is charged.
    pub entry_bytes: usize,
}

impl NestedBuilder {
    /// Creates a builder of `data_type`, which is the Arrow type of `tree`.
    pub fn new(tree: &TypeNode, data_type: &ArrowType) -> Result<Self> {
        let mut leaves = Vec::new();
        let root = ArrayNode::new(tree, data_type, Nesting::default(), &mut leaves)?;
        let max_width = leaves.iter().filter_map(|leaf| leaf.builder.layout.width).fold(size_of::<u64>(), usize::max);
        let entry_bytes = ENTRY_BYTES + SLOT_COPIES * max_width;
        Ok(Self { shred_node: ShredNode::new(tree, 0), root, leaves, seen_members: Vec::new(), entry_bytes })
    }

    /// Appends one row's `value`. Returns `None` if it does not fit the type, or if `reserve_entry` returns false.
    pub fn push_value(&mut self, value: &Value<'_>, reserve_entry: impl FnMut() -> bool) -> Option<()> {
        let Self { shred_node, leaves, seen_members, .. } = self;
        Shredder { chunks: leaves, reserve_entry, seen_members }.push_value(shred_node, value)
    }

    /// Returns the array, and empties the builder.
    pub fn finish(&mut self) -> Result<ArrayRef, ArrowError> {
        self.root.finish(&mut self.leaves).map(make_array)
    }
}

impl ArrayNode {
    /// Creates the node of `tree` inside a parent whose contents have `nesting`, and appends its `leaves`.
    fn new(tree: &TypeNode, data_type: &ArrowType, mut nesting: Nesting, leaves: &mut Vec<NestedLeaf>) -> Result<Self> {
        nesting.null_slot_counts.extend(tree.is_nullable.then_some(1));
        let (first_leaf, fields) = (leaves.len(), list_children(data_type));
        let (child_trees, child_nesting) = match &tree.content {
            Content::Leaf(leaf) => {
                let builder = LeafBuilder::new(leaf, data_type)?;
                leaves.push(NestedLeaf { builder, nesting: nesting.clone(), levels: Vec::new() });
                (&[][..], Nesting::default())
            }
            Content::Struct(members, _) => (&members[..], nesting.clone()),
            Content::List(inner) | Content::Map(inner) => {
                (std::slice::from_ref(&**inner), nesting.enter_list(data_type))
            }
        };
        if child_trees.len() != fields.len() {
            return Err(Error::internal(format!(
                "the Arrow type {data_type} differs in structure from its Parquet type"
            )));
        }
        let children = child_trees.iter().zip(fields);
        let children = children.map(|(tree, field)| Self::new(tree, field.data_type(), child_nesting.clone(), leaves));
        let children = children.collect::<Result<_>>()?;
        Ok(Self { data_type: data_type.clone(), nesting, first_leaf, children })
    }

    fn finish(&self, leaves: &mut [NestedLeaf]) -> Result<ArrayData, ArrowError> {
        let leaf = &mut leaves[self.first_leaf];
        if self.children.is_empty() {
            leaf.levels = Vec::new();
            return Ok(leaf.builder.finish(&[], false)?.to_data());
        }
        let (slot_count, nulls) = self.build_validity(&leaf.levels);
        let buffers = match self.data_type {
            ArrowType::Struct(_) => Vec::new(),
            _ => self.build_list_buffers(self.build_offsets(&leaf.levels, slot_count)?, nulls.as_ref())?,
        };
        let children = self.children.iter().map(|child| child.finish(leaves)).collect::<Result<_, _>>()?;
        let builder = ArrayData::builder(self.data_type.clone()).len(slot_count).nulls(nulls);
        builder.buffers(buffers).child_data(children).build()
    }

    /// Returns the number of slots and their validity.
    fn build_validity(&self, levels: &[(u8, u8)]) -> (usize, Option<NullBuffer>) {
        let mut validity = NullBufferBuilder::new(0);
        for (_, definition) in levels.iter().filter(|(repetition, _)| *repetition <= self.nesting.list_depth) {
            match self.nesting.get_null_slot_count(*definition) {
                Some(0) => {}
                Some(null_count) => validity.append_n_nulls(null_count),
                None => validity.append_non_null(),
            }
        }
        (validity.len(), validity.finish())
    }

    /// Returns the index of each list's first element, and then the number of elements. A null list has none.
    fn build_offsets(&self, levels: &[(u8, u8)], slot_count: usize) -> Result<Vec<i32>, ArrowError> {
        i32::try_from(levels.len()).map_err(|_| ArrowError::OffsetOverflowError(levels.len()))?;
        let Nesting { list_depth, ref null_slot_counts } = self.nesting;
        let (mut offsets, mut element_count) = (Vec::with_capacity(slot_count + 1), 0);
        for &(repetition, definition) in levels {
            if repetition <= list_depth {
                let new_slot_count = self.nesting.get_null_slot_count(definition).unwrap_or(1);
                offsets.extend(std::iter::repeat_n(element_count, new_slot_count));
            }
            element_count +=
                i32::from(repetition <= list_depth + 1 && usize::from(definition) > null_slot_counts.len());
        }
        offsets.push(element_count);
        Ok(offsets)
    }

    /// Converts `offsets` to the buffers of this kind of list.
    fn build_list_buffers(&self, offsets: Vec<i32>, nulls: Option<&NullBuffer>) -> Result<Vec<Buffer>, ArrowError> {
        let starts = offsets[..offsets.len() - 1].iter().copied();
        let sizes = offsets.array_windows().map(|[start, end]| end - start);
        Ok(match self.data_type {
            ArrowType::FixedSizeList(_, expected_size) => {
                let is_valid = |index| nulls.is_none_or(|nulls| nulls.is_valid(index));
                if let Some((_, size)) =
                    sizes.enumerate().find(|(index, size)| *size != expected_size && is_valid(*index))
                {
                    let cause = format!("a list has {size} elements, but its type has the fixed size {expected_size}");
                    return Err(ArrowError::InvalidArgumentError(cause));
                }
                Vec::new()
            }
            ArrowType::ListView(_) => vec![starts.collect(), sizes.collect()],
            ArrowType::LargeListView(_) => vec![starts.map(i64::from).collect(), sizes.map(i64::from).collect()],
            ArrowType::LargeList(_) => vec![offsets.into_iter().map(i64::from).collect()],
            _ => vec![Buffer::from_vec(offsets)],
        })
    }
}
