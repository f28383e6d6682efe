//! Record shredding: splits nested values into the levels and values of their leaf columns.

use std::collections::HashMap;
use std::ops::Range;

use jiter::{Jiter, Peek};
use parquet::basic::ConvertedType;
use spilljoin_types::{BinaryRow, Value, split_length_prefixed};

use super::column_chunk::ColumnChunkBuilder;
use crate::native::{END, NULL, PRESENT};
use crate::type_tree::{Content, TypeNode};

/// Receives the entries of one leaf column.
pub trait LeafSink {
    /// Appends an entry, whose `value` counts only at the maximum `definition` level. Returns `None` if the leaf's type
    /// cannot represent it.
    fn push_entry(&mut self, repetition: u8, definition: u8, value: &Value<'_>) -> Option<()>;
}

impl LeafSink for ColumnChunkBuilder {
    #[inline]
    fn push_entry(&mut self, repetition: u8, definition: u8, value: &Value<'_>) -> Option<()> {
        ColumnChunkBuilder::push_entry(self, repetition, definition, value)
    }
}

/// The structure of a nested value, with the leaves that it fills.
pub struct ShredNode {
    name: Vec<u8>,
    pub leaves: Range<usize>,
    is_nullable: bool,
    content: ShredContent,
}

enum ShredContent {
    Primitive,
    /// Stored as JSON text, whatever its structure.
    Json,
    List(Box<ShredNode>),
    /// The members and their indexes by name. A map's entry has no names: its key and value match by position.
    Struct(Vec<ShredNode>, HashMap<Vec<u8>, usize>),
}

impl ShredNode {
    pub fn new(node: &TypeNode, first_leaf: usize) -> Self {
        let mut end = first_leaf;
        let mut build_inner = |node: &TypeNode| {
            let shred_node = Self::new(node, end);
            end = shred_node.leaves.end;
            shred_node
        };
        let content = match &node.content {
            Content::Leaf(leaf) if leaf.get_basic_info().converted_type() == ConvertedType::JSON => ShredContent::Json,
            Content::Leaf(_) => ShredContent::Primitive,
            Content::List(element) => ShredContent::List(build_inner(element).into()),
            Content::Map(entry) => {
                let mut entry = build_inner(entry);
                if let ShredContent::Struct(_, indexes) = &mut entry.content {
                    indexes.clear();
                }
                ShredContent::List(entry.into())
            }
            Content::Struct(members, _) => {
                let indexes = members.iter().map(|member| member.name.clone().into_bytes()).zip(0..).collect();
                ShredContent::Struct(members.iter().map(build_inner).collect(), indexes)
            }
        };
        let (name, leaves) = (node.name.clone().into_bytes(), first_leaf..end.max(first_leaf + 1));
        Self { name, leaves, is_nullable: node.is_nullable, content }
    }
}

/// The levels of a value's first entries if it is null, and the number of enclosing lists.
#[derive(Clone, Copy, Default)]
struct Position {
    repetition: u8,
    definition: u8,
    list_depth: u8,
}

impl Position {
    /// Returns the position inside a non-null value of `shred_node`.
    fn enter_value(self, shred_node: &ShredNode) -> Self {
        Self { definition: self.definition + u8::from(shred_node.is_nullable), ..self }
    }

    /// Returns the position of the first element of a list.
    fn enter_list(self) -> Self {
        Self { definition: self.definition + 1, list_depth: self.list_depth + 1, ..self }
    }
}

/// Each method returns `None` if the value does not fit the type, or if `reserve_entry` returns false.
pub struct Shredder<'a, L, F> {
    pub chunks: &'a mut [L],
    /// Called before each entry is added.
    pub reserve_entry: F,
    /// For each member of each open struct, whether it has occurred.
    pub seen_members: &'a mut Vec<bool>,
}

impl<L: LeafSink, F: FnMut() -> bool> Shredder<'_, L, F> {
    /// Adds one row's `value`, from its native form if it has one and else from its JSON.
    pub fn push_value(&mut self, shred_node: &ShredNode, value: &Value<'_>) -> Option<()> {
        match *value {
            Value::Null => self.push_null(shred_node, Position::default()),
            Value::Nested { json, native: [] } => {
                let mut json = Jiter::new(json);
                json.peek().ok().and_then(|peek| self.push_json(shred_node, &mut json, peek, Position::default()))
            }
            Value::Nested { mut native, .. } => self.push_native(shred_node, &mut native, Position::default()),
            _ => None,
        }
    }

    fn push_entry(&mut self, leaf: usize, position: Position, value: &Value<'_>) -> Option<()> {
        (self.reserve_entry)().then_some(())?;
        self.chunks.get_mut(leaf)?.push_entry(position.repetition, position.definition, value)
    }

    /// Adds an entry with no value to each leaf of `shred_node`.
    fn push_empty(&mut self, shred_node: &ShredNode, position: Position) -> Option<()> {
        shred_node.leaves.clone().try_for_each(|leaf| self.push_entry(leaf, position, &Value::Null))
    }

    fn push_null(&mut self, shred_node: &ShredNode, position: Position) -> Option<()> {
        if shred_node.is_nullable { self.push_empty(shred_node, position) } else { None }
    }

    /// Starts a struct of `member_count` members, and returns the index of its first flag in `seen_members`.
    fn open_struct(&mut self, member_count: usize) -> usize {
        let first_flag = self.seen_members.len();
        self.seen_members.resize(first_flag + member_count, false);
        first_flag
    }

    /// Marks a member as seen. `None` if it was seen before.
    fn mark_member(&mut self, flag_index: usize) -> Option<()> {
        (!std::mem::replace(self.seen_members.get_mut(flag_index)?, true)).then_some(())
    }

    /// Ends a struct, whose unseen `members` are null.
    fn close_struct(&mut self, members: &[ShredNode], first_flag: usize, position: Position) -> Option<()> {
        for (index, member) in members.iter().enumerate() {
            if !self.seen_members[first_flag + index] {
                self.push_null(member, position)?;
            }
        }
        self.seen_members.truncate(first_flag);
        Some(())
    }

    /// Adds one value, and advances `native` past it.
    fn push_native(&mut self, shred_node: &ShredNode, native: &mut &[u8], position: Position) -> Option<()> {
        if *native.split_off_first()? == NULL {
            return self.push_null(shred_node, position);
        }
        let present = position.enter_value(shred_node);
        match &shred_node.content {
            ShredContent::Primitive | ShredContent::Json => {
                let mut cells = BinaryRow(native);
                let value = cells.next()?;
                *native = cells.0;
                self.push_entry(shred_node.leaves.start, present, &value)
            }
            ShredContent::List(element) => {
                if native.first() == Some(&END) {
                    self.push_empty(shred_node, present)?;
                }
                let mut inner = present.enter_list();
                while *native.first()? != END {
                    self.push_native(element, native, inner)?;
                    inner.repetition = inner.list_depth;
                }
                native.split_off_first().map(drop)
            }
            ShredContent::Struct(members, indexes) => {
                let (first_flag, mut index) = (self.open_struct(members.len()), 0);
                while *native.split_off_first()? == PRESENT {
                    let name;
                    (name, *native) = split_length_prefixed(native);
                    if !indexes.is_empty() && members.get(index).is_none_or(|member| member.name != name) {
                        index = *indexes.get(name)?;
                    }
                    self.mark_member(first_flag + index)?;
                    self.push_native(members.get(index)?, native, present)?;
                    index += 1;
                }
                self.close_struct(members, first_flag, present)
            }
        }
    }

    fn push_json(
        &mut self,
        shred_node: &ShredNode,
        json: &mut Jiter<'_>,
        peek: Peek,
        position: Position,
    ) -> Option<()> {
        let present = position.enter_value(shred_node);
        let mut push = |value: Value<'_>| self.push_entry(shred_node.leaves.start, present, &value);
        match (&shred_node.content, peek) {
            (_, Peek::Null) => json.known_null().ok().and_then(|()| self.push_null(shred_node, position)),
            (ShredContent::Primitive, Peek::True | Peek::False) => push(Value::Bool(json.known_bool(peek).ok()?)),
            (ShredContent::Primitive, Peek::String) => push(Value::text(json.known_str().ok()?.as_bytes())),
            (ShredContent::Primitive | ShredContent::Json, _) => {
                let start = json.current_index();
                json.known_skip(peek).ok()?;
                let json = json.slice_to_current(start);
                push(if peek.is_num() { Value::Numeral(json) } else { Value::Nested { json, native: &[] } })
            }
            (ShredContent::List(element), Peek::Array) => {
                let (mut inner, mut next) = (present.enter_list(), json.known_array().ok()?);
                if next.is_none() {
                    self.push_empty(shred_node, present)?;
                }
                while let Some(peek) = next {
                    self.push_json(element, json, peek, inner)?;
                    inner.repetition = inner.list_depth;
                    next = json.array_step().ok()?;
                }
                Some(())
            }
            (ShredContent::Struct(members, indexes), Peek::Object) => {
                let first_flag = self.open_struct(members.len());
                let mut key = json.known_object().ok()?;
                while let Some(name) = key {
                    let index = *indexes.get(name.as_bytes())?;
                    self.mark_member(first_flag + index)?;
                    json.peek().ok().and_then(|peek| self.push_json(&members[index], json, peek, present))?;
                    key = json.next_key().ok()?;
                }
                self.close_struct(members, first_flag, present)
            }
            _ => None,
        }
    }
}
