//! Splits a command line at each `then`.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Returns the arguments of each step. A flag of `command` that `step_command` lacks moves to the first step.
pub(crate) fn split_steps(
    arguments: impl IntoIterator<Item = OsString>,
    command: &Command,
    step_command: &Command,
) -> Vec<Vec<OsString>> {
    let mut steps = vec![Vec::new()];
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let (current, text) = (steps.len() - 1, argument.to_string_lossy().into_owned());
        match find_flag(command, &text) {
            Some((flag, needs_value)) => {
                let is_step_flag = step_command.get_arguments().any(|step_flag| step_flag.get_id() == flag.get_id());
                steps[if is_step_flag { current } else { 0 }]
                    .extend([argument].into_iter().chain(needs_value.then(|| arguments.next()).flatten()));
            }
            None if text == "--" => steps[current].extend([argument].into_iter().chain(&mut arguments)),
            None if text == "then" => steps.push(vec![argument]),
            None => steps[current].push(argument),
        }
    }
    steps
}

/// Returns the last flag in `argument`, and whether the next argument is its value.
fn find_flag<'a>(command: &'a Command, argument: &str) -> Option<(&'a Arg, bool)> {
    let takes_value = |flag: &Arg| flag.get_action().takes_values();
    if let Some(long) = argument.strip_prefix("--") {
        let name = long.split('=').next();
        let flag = command.get_arguments().find(|flag| flag.get_long() == name)?;
        return Some((flag, takes_value(flag) && !long.contains('=')));
    }
    let mut letters = argument.strip_prefix('-')?.chars().peekable();
    loop {
        let letter = letters.next()?;
        let flag = command.get_arguments().find(|flag| flag.get_short() == Some(letter))?;
        if takes_value(flag) || letters.peek().is_none() {
            return Some((flag, takes_value(flag) && letters.peek().is_none()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::{create_command, create_step_command};

    #[test]
    fn step_flags_stay_and_job_flags_move_to_the_first_step() {
        let line = "x a b --on then then c -qm 1G --right-skip 2 --left-skip=1 --left-on k -oout then - --null NA";
        let steps = split_steps(line.split(' ').map(OsString::from), &create_command(), &create_step_command());
        let steps: Vec<_> = steps.iter().map(|arguments| arguments.join(" ".as_ref())).collect();
        assert_eq!(
            steps,
            ["x a b --on then -qm 1G --left-skip=1 -oout --null NA", "then c --right-skip 2 --left-on k", "then -"]
        );
    }
}
