//! Text rendering of trees, shared by plans and statistics.

use std::fmt;

/// A node that displays as its lines, followed by its children with box-drawing connectors.
pub struct TextTree {
    /// The description of this node.
    pub lines: Vec<String>,
    /// The node's inputs.
    pub children: Vec<TextTree>,
}

impl TextTree {
    fn write_indented(&self, first_prefix: &str, prefix: &str, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connector = if self.children.is_empty() { "  " } else { "│ " };
        for (index, line) in self.lines.iter().enumerate() {
            if index == 0 {
                writeln!(out, "{first_prefix}{line}")?
            } else {
                writeln!(out, "{prefix}{connector}{line}")?
            }
        }
        for (index, child) in self.children.iter().enumerate() {
            let is_last = index + 1 == self.children.len();
            let (branch, connector) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            child.write_indented(&format!("{prefix}{branch}"), &format!("{prefix}{connector}"), out)?;
        }
        Ok(())
    }
}

impl fmt::Display for TextTree {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_indented("", "", out)
    }
}

/// Formats `count` with thousands separators.
pub fn format_count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}
