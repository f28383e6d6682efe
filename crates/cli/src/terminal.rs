//! The output on standard error: progress, notes, warnings and the summary.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crossbeam::channel::{RecvTimeoutError, bounded};
use indicatif::{ProgressBar, ProgressStyle};
use spilljoin::{Monitor, Output, Stats};

/// A job that finishes within this time shows no progress bar.
const PROGRESS_DELAY: Duration = Duration::from_millis(400);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

static PRINTED_WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Prints `message` after `label`. A closed standard error is ignored.
pub(crate) fn print_message(label: &str, message: &dyn Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

/// Prints a warning before the job runs, so that the user need not wait for a slow one. The report leaves it out.
pub(crate) fn print_early_warning(warning: &str) {
    print_message("warning", &warning);
    PRINTED_WARNINGS.lock().unwrap_or_else(PoisonError::into_inner).push(warning.into());
}

pub(crate) fn print_report(stats: &Stats, is_quiet: bool) {
    stats.notes.iter().filter(|_| !is_quiet).for_each(|note| print_message("note", note));
    if !is_quiet && io::stderr().is_terminal() {
        let _ = writeln!(io::stderr(), "{stats}");
    }
    let printed_warnings = std::mem::take(&mut *PRINTED_WARNINGS.lock().unwrap_or_else(PoisonError::into_inner));
    let new_warnings = stats.warnings.iter().filter(|warning| !printed_warnings.contains(warning));
    new_warnings.for_each(|warning| print_message("warning", warning));
}

/// Returns whether standard error is a terminal that `output` does not also write to.
pub(crate) fn can_show_progress(output: &Output) -> bool {
    let shares_terminal = output.path.as_os_str() == "-" && io::stdout().is_terminal();
    !shares_terminal && io::stderr().is_terminal()
}

pub(crate) fn run_with_progress<T>(monitor: &Monitor, is_shown: bool, work: impl FnOnce() -> T) -> T {
    if !is_shown {
        return work();
    }
    let (sender, receiver) = bounded::<()>(0);
    let is_running_after = move |timeout| receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout);
    std::thread::scope(|scope| {
        // If the thread cannot start, the job runs without a progress bar.
        let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            if is_running_after(PROGRESS_DELAY) {
                let bar = ProgressBar::no_length();
                while is_running_after(REDRAW_INTERVAL) {
                    draw_progress(&bar, monitor);
                }
                bar.finish_and_clear();
            }
        });
        let _sender = sender;
        work()
    })
}

fn draw_progress(bar: &ProgressBar, monitor: &Monitor) {
    let progress = monitor.progress();
    if bar.message() != progress.stage {
        let template = if progress.total.is_some() {
            "{msg} {wide_bar} {percent}%, {eta} left"
        } else {
            "{msg} {spinner} {elapsed}"
        };
        bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.reset();
        bar.set_length(progress.total.unwrap_or(0));
        bar.set_message(progress.stage);
    }
    bar.set_position(progress.done);
    bar.tick();
}
