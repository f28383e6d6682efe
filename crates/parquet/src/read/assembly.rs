//! Record assembly: rebuilds a nested value from its leaves' levels, as JSON and in its native form.

use spilljoin_json::{json_len_bound, push_json};
use spilljoin_types::{Value, push_cell, push_length_prefixed};

use super::batch_memory::BatchMemory;
use super::file_schema::{Field, LeafType, Levels, Node, Structure};
use super::leaf_reader::{LeafReader, TOO_FEW_VALUES};
use super::page_loader::PageLoader;
use super::variant::{self, push_variant_json, unshred_variant};
use crate::error::{FormatResult, ensure_valid};
use crate::native::{END, NULL, PRESENT};

const INCONSISTENT_LEVELS: &str = "its repetition and definition levels are inconsistent";

/// The two encodings of one nested value.
#[derive(Default)]
pub struct NestedValue {
    pub json: Vec<u8>,
    pub native: Vec<u8>,
}

/// Each method writes the native form only if it `keeps_native`.
impl NestedValue {
    pub fn push_tags(&mut self, tags: &[u8], keeps_native: bool) {
        if keeps_native {
            self.native.extend_from_slice(tags);
        }
    }

    /// Begins a struct member in the native form.
    pub fn push_member_name(&mut self, name: &str, keeps_native: bool) {
        if keeps_native {
            self.native.push(PRESENT);
            push_length_prefixed(name.as_bytes(), &mut self.native);
        }
    }

    #[inline]
    pub fn push_leaf(&mut self, value: &Value<'_>, keeps_native: bool) {
        push_json(value, &mut self.json);
        if keeps_native && value.is_null() {
            self.native.push(NULL);
        } else if keeps_native {
            self.native.push(PRESENT);
            push_cell(value, &mut self.native);
        }
    }

    /// Returns the offset in `json` of the entry's key, which follows.
    pub fn begin_map_entry(&mut self, keeps_native: bool) -> usize {
        self.push_tags(&[PRESENT], keeps_native);
        self.push_member_name("", keeps_native);
        self.json.len()
    }

    /// Makes the key at `key_start` a JSON string, and begins the entry's value.
    pub fn end_map_key(&mut self, key_start: usize, keeps_native: bool) {
        if self.json[key_start] != b'"' {
            let key = self.json.split_off(key_start);
            push_json(&Value::text(&key), &mut self.json);
        }
        self.json.push(b':');
        self.push_member_name("", keeps_native);
    }
}

/// Assembles the values of one nested column.
pub struct RecordAssembler<'a> {
    pub field: &'a Field,
    /// The types of all the file's leaves.
    pub leaf_types: &'a [LeafType],
    /// The readers of the leaves of `field`.
    pub leaves: &'a mut [LeafReader],
    pub loader: &'a mut PageLoader,
    pub output: &'a mut NestedValue,
    pub keeps_native_values: bool,
    pub batch_memory: &'a mut BatchMemory,
    /// Size of the batch before this value.
    pub batch_bytes: usize,
}

impl RecordAssembler<'_> {
    /// Assembles the next row's value in `output`. Returns whether it is not null.
    pub fn assemble_row(&mut self) -> FormatResult<bool> {
        self.output.json.clear();
        self.output.native.clear();
        let node = &self.field.node;
        let is_present = self.peek_levels(node.leaves.start)?.ok_or(TOO_FEW_VALUES)?.1 >= node.definition;
        self.push_node(node, 0, 0).map(|()| is_present)
    }

    fn peek_levels(&mut self, leaf: usize) -> FormatResult<Option<(u8, u8)>> {
        let leaf = &mut self.leaves[leaf - self.field.node.leaves.start];
        Ok((leaf.fill_cells(self.loader)? > 0).then(|| leaf.peek_levels()))
    }

    /// Appends a value of `node` whose first entries have the level `repetition`. `parent_definition` is the definition
    /// level at which its parent is present.
    fn push_node(&mut self, node: &Node, repetition: u8, parent_definition: u8) -> FormatResult<()> {
        let (_, definition) = self.peek_levels(node.leaves.start)?.ok_or(TOO_FEW_VALUES)?;
        ensure_valid(definition >= parent_definition, INCONSISTENT_LEVELS)?;
        let levels = (repetition, definition);
        match &node.structure {
            _ if definition < node.definition => self.push_empty(node, levels, b"null", &[NULL]),
            Structure::Leaf => self.consume_entry(node.leaves.start, levels, true),
            Structure::Struct(fields) if node.is_variant => self.push_variant(node, fields, repetition),
            Structure::Struct(fields) => self.push_struct(node, fields, repetition),
            Structure::List(inner, _) if definition < inner.definition => {
                self.push_empty(node, levels, b"[]", &[PRESENT, END])
            }
            Structure::Map(inner, _) if definition < inner.definition => {
                self.push_empty(node, levels, b"{}", &[PRESENT, END])
            }
            Structure::List(inner, item) => {
                self.push_items(node, *inner, repetition, *b"[]", |assembler, repetition| {
                    assembler.push_node(item, repetition, inner.definition)
                })
            }
            Structure::Map(inner, pair) => {
                self.push_items(node, *inner, repetition, *b"{}", |assembler, repetition| {
                    let key_start = assembler.output.begin_map_entry(assembler.keeps_native_values);
                    assembler.push_node(&pair[0], repetition, inner.definition)?;
                    assembler.output.end_map_key(key_start, assembler.keeps_native_values);
                    assembler.push_node(&pair[1], repetition, inner.definition)?;
                    assembler.push_tags(&[END]);
                    Ok(())
                })
            }
        }
    }

    fn push_struct(&mut self, node: &Node, fields: &[(Vec<u8>, Node)], repetition: u8) -> FormatResult<()> {
        self.push_tags(&[PRESENT]);
        for (index, (key, field)) in fields.iter().enumerate() {
            let (json_len, native_len) = (self.output.json.len(), self.output.native.len());
            self.output.push_member_name(&field.name, self.keeps_native_values);
            self.output.json.push(if index == 0 { b'{' } else { b',' });
            self.output.json.extend_from_slice(key);
            if field.leaves.is_empty() {
                self.output.push_leaf(&Value::Null, self.keeps_native_values);
            } else {
                self.push_node(field, repetition, node.definition)?;
            }
            if key.is_empty() {
                self.output.json.truncate(json_len);
                self.output.native.truncate(native_len);
            }
        }
        self.output.json.push(b'}');
        self.push_tags(&[END]);
        Ok(())
    }

    /// Assembles a variant's struct as it is stored, and replaces both forms of it with those of the unshredded variant.
    fn push_variant(&mut self, node: &Node, fields: &[(Vec<u8>, Node)], repetition: u8) -> FormatResult<()> {
        let (json_start, native_start) = (self.output.json.len(), self.output.native.len());
        let keeps_native_values = std::mem::replace(&mut self.keeps_native_values, true);
        self.push_struct(node, fields, repetition)?;
        self.keeps_native_values = keeps_native_values;
        self.output.json.truncate(json_start);
        let stored = self.output.native.split_off(native_start);
        let (metadata, value) = unshred_variant(node, self.leaf_types, &stored)?;
        let other_bytes = self.batch_bytes + native_start + metadata.len() + value.len();
        let reserve = &mut |json_bytes| self.batch_memory.grow_to(other_bytes + json_bytes);
        push_variant_json((metadata, &value), &mut self.output.json, reserve)?;
        if keeps_native_values {
            self.push_tags(&[PRESENT]);
            for (name, bytes) in [(variant::METADATA, metadata), (variant::VALUE, &value)] {
                self.output.push_member_name(name, true);
                self.push_tags(&[PRESENT]);
                push_cell(&Value::Binary(bytes), &mut self.output.native);
            }
            self.push_tags(&[END]);
        }
        Ok(())
    }

    fn push_tags(&mut self, tags: &[u8]) {
        self.output.push_tags(tags, self.keeps_native_values);
    }

    fn push_items(
        &mut self,
        node: &Node,
        inner: Levels,
        mut repetition: u8,
        [open, close]: [u8; 2],
        push_item: impl Fn(&mut Self, u8) -> FormatResult<()>,
    ) -> FormatResult<()> {
        self.output.json.push(open);
        self.push_tags(&[PRESENT]);
        loop {
            push_item(self, repetition)?;
            repetition = inner.repetition;
            let has_more = self.peek_levels(node.leaves.start)?.is_some_and(|(next, _)| next == repetition);
            self.output.json.push(if has_more { b',' } else { close });
            if !has_more {
                self.push_tags(&[END]);
                return Ok(());
            }
        }
    }

    /// Appends a null or an empty list, which has one entry in each leaf below `node`.
    fn push_empty(&mut self, node: &Node, levels: (u8, u8), json: &[u8], tags: &[u8]) -> FormatResult<()> {
        self.output.json.extend_from_slice(json);
        self.push_tags(tags);
        node.leaves.clone().try_for_each(|leaf| self.consume_entry(leaf, levels, false))
    }

    fn consume_entry(&mut self, leaf: usize, levels: (u8, u8), is_emitted: bool) -> FormatResult<()> {
        ensure_valid(self.peek_levels(leaf)?.ok_or(TOO_FEW_VALUES)? == levels, INCONSISTENT_LEVELS)?;
        let leaf = leaf - self.field.node.leaves.start;
        let value = self.leaves[leaf].take_value(&mut self.loader.scratch)?;
        let NestedValue { json, native } = &*self.output;
        let additional_bytes = json_len_bound(&value) * (1 + usize::from(self.keeps_native_values));
        self.batch_memory.grow_to(self.batch_bytes + json.len() + native.len() + additional_bytes)?;
        if is_emitted {
            self.output.push_leaf(&value, self.keeps_native_values);
        }
        Ok(())
    }
}
