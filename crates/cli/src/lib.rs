//! The `spilljoin` command: parses flags, calls the library, and prints its messages. It has no join logic.

mod chain;
mod flags;
mod input_flags;
mod invocation;
mod process;
mod reference;
mod terminal;
mod value_parser;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

pub use invocation::Invocation;
pub use process::occupy_closed_standard_streams;
pub use reference::flag_reference;
use spilljoin::{Command, Error, ErrorKind, Monitor, Request, Result};

/// The status with which a shell reports a program that SIGPIPE ended.
const CLOSED_PIPE_STATUS: u8 = 141;

/// Runs the command line `arguments`, of which the first is the program's name, and returns the exit status.
/// It installs signal handlers and configures the allocator.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let invocation = match Invocation::parse(arguments) {
        Ok(invocation) => invocation,
        Err(error) => {
            let _ = error.print();
            return error.exit_code() as u8;
        }
    };
    let Err(error) = run_invocation(invocation) else { return 0 };
    match error.kind() {
        ErrorKind::ClosedPipe => CLOSED_PIPE_STATUS,
        ErrorKind::Stopped => process::reraise_signal(),
        kind => {
            terminal::print_message("error", &error);
            if kind == ErrorKind::Usage { 2 } else { 1 }
        }
    }
}

fn run_invocation(invocation: Invocation) -> Result<()> {
    occupy_closed_standard_streams();
    match invocation {
        Invocation::Run { mut request, is_quiet } => {
            let monitor = attach_to_process(&mut request);
            monitor.set_warning_handler(terminal::print_early_warning);
            let shows_progress = !is_quiet && terminal::can_show_progress(&request.output);
            let stats = terminal::run_with_progress(&monitor, shows_progress, || request.run())?;
            terminal::print_report(&stats, is_quiet);
            Ok(())
        }
        Invocation::Explain(mut request) => {
            attach_to_process(&mut request);
            let Command::Join(join) = &request.command else {
                return Err(Error::usage("only a join can be explained"));
            };
            write_to_stdout(join.explain_with_output(&request.output, &request.settings)?.as_bytes())
        }
        Invocation::Print(text) => write_to_stdout(&text),
    }
}

/// Makes the budget of `request` cover the process, and lets signals stop it. Returns its monitor.
fn attach_to_process(request: &mut Request) -> Monitor {
    let monitor = Monitor::default();
    let input_names: Vec<_> = request.list_inputs().iter().map(|input| input.get_display_name()).collect();
    process::configure_process(&monitor, &input_names.join(" or "));
    request.settings.monitor = Some(monitor.clone());
    request.settings.covers_process = true;
    monitor
}

fn write_to_stdout(bytes: &[u8]) -> Result<()> {
    // `Stdout` itself ignores the error of a closed descriptor.
    let result = io::stdout().as_fd().try_clone_to_owned().and_then(|stdout| File::from(stdout).write_all(bytes));
    result.map_err(|error| Error::io("write to standard output", &error))
}
