//! Checks on a detected header, so that no data row is consumed as one.

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::normalize_column_name;

use super::detector::LayoutDetector;
use super::head::HeadRow;
use crate::delimited::tokenizer::Quoting;

impl LayoutDetector<'_> {
    /// Rejects a `header` that could also be data, unless a flag says which it is.
    pub(super) fn check_header_is_certain(&self, header: &HeadRow) -> Result<()> {
        let (options, prefix) = (self.options, self.options.flag_prefix);
        if options.input.header || options.input.no_header {
            return Ok(());
        }
        let cause = if let Some(names) = &options.input.columns {
            if names
                .iter()
                .map(|name| normalize_column_name(name))
                .eq(header.names.iter().map(|name| normalize_column_name(name)))
            {
                return Ok(());
            }
            format!("the first line does not hold the names in --{prefix}columns, so it could be a header or data")
        } else {
            let is_column_number =
                |name: &&String| name.parse().is_ok_and(|number| (1..=header.field_count()).contains(&number));
            let mut key_names = options.list_key_names();
            let Some(name) = key_names.find(is_column_number) else { return Ok(()) };
            format!("the key {name} could be a column number or a name in this line")
        };
        let error = Error::data(format!("{cause}: {}", format_for_message(self.head.get_line(header.start))));
        let remedy = format!("pass --{prefix}no-header if the line is data, or --{prefix}header if it is a header");
        Err(self.add_line_number(header.start, error).remedy(remedy))
    }

    /// Returns the row directly below `header` if it underlines the names with dashes, as sqlcmd does.
    pub(super) fn find_row_of_dashes(&self, header: &HeadRow) -> Option<HeadRow> {
        let below = self.head.split_row(header.summary.end, header.tokenizer)?;
        let is_dashes = |field: &String| !field.trim().is_empty() && field.trim().bytes().all(|byte| byte == b'-');
        let has_long_field = |row: &HeadRow| row.names.iter().any(|field| field.trim().len() > 1);
        // Single dashes under longer names are placeholders for missing values.
        let is_underline = below.field_count() == header.field_count()
            && below.summary.quoting == Quoting::None
            && below.names.iter().all(is_dashes)
            && (has_long_field(&below) || !has_long_field(header));
        is_underline.then_some(below)
    }
}
