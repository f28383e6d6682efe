//! Generates the completions, the man page and the reference from the flag definitions.

use std::fmt::Write;

use clap::{Arg, Command};

use crate::flags::create_command;

pub(crate) fn generate_completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut create_command().mut_args(|flag| flag.hide(false)), "spilljoin", &mut script);
    script
}

pub(crate) fn generate_man_page() -> Vec<u8> {
    let root = create_command();
    let about = root.get_about().map(ToString::to_string).unwrap_or_default();
    let summary = about.lines().next().unwrap_or_default().to_owned();
    let mut page = Vec::new();
    // Writing to memory cannot fail.
    let _ = clap_mangen::Man::new(root.about(summary).long_about(about)).render(&mut page);
    page
}

/// Returns the reference of every flag, as Markdown.
pub fn flag_reference() -> String {
    let root = create_command();
    let mut text =
        String::from("# Flags\n\nThis page is generated from the definitions that `spilljoin --help` shows.\n");
    let mut headings = Vec::new();
    for heading in root.get_arguments().filter_map(Arg::get_help_heading) {
        headings.extend((!headings.contains(&heading)).then_some(heading));
    }
    for heading in headings {
        let _ = write!(text, "\n## {heading}\n\n");
        write_table(root.get_arguments().filter(|flag| flag.get_help_heading() == Some(heading)), &mut text);
    }
    root.get_subcommands().for_each(|command| write_section(command, &mut text));
    text
}

fn write_section(command: &Command, text: &mut String) {
    let _ = write!(text, "\n## spilljoin {}\n\n{}.\n", command.get_name(), command.get_about().unwrap_or_default());
    if command.get_arguments().any(|flag| flag.get_help_heading().is_some()) {
        text.push_str("It takes the input flags and those for resources as well.\n\n");
        write_table(
            command.get_arguments().filter(|flag| flag.get_help_heading().is_none_or(|heading| heading == "Output")),
            text,
        );
    }
}

fn write_table<'a>(flags: impl Iterator<Item = &'a Arg>, text: &mut String) {
    text.push_str("| Flag | Meaning |\n|---|---|\n");
    for flag in flags.filter(|flag| !flag.is_hide_set()) {
        let Some(long) = flag.get_long() else { continue };
        let short = flag.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let keywords: Vec<_> = flag.get_possible_values().iter().map(|keyword| keyword.get_name().to_owned()).collect();
        let value = match flag.get_value_names() {
            _ if !flag.get_action().takes_values() => String::new(),
            Some([name]) if keywords.is_empty() => format!(" {name}"),
            _ => format!(" {}", keywords.join("\\|")),
        };
        let default = flag
            .get_default_values()
            .first()
            .map(|value| format!(" [default: {}]", value.display()))
            .unwrap_or_default();
        let _ = writeln!(text, "| `{short}--{long}{value}` | {}{default} |", flag.get_help().unwrap_or_default());
    }
}
