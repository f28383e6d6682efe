//! Process-wide set-up that a library must not do: signal handlers and allocator settings.
#![allow(unsafe_code, reason = "signal dispositions and allocator settings have no safe interface")]

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use libc::{SIGBUS, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use spilljoin::Monitor;

/// How long a cancelled job may take to clean up.
const CLEANUP_TIMEOUT: Duration = Duration::from_millis(400);
/// How much longer it may take to remove a staging directory or to abort uploads, which would outlive the process.
const OUTPUT_CLEANUP_TIMEOUT: Duration = Duration::from_secs(30);

static RECEIVED_SIGNAL: AtomicI32 = AtomicI32::new(SIGTERM);
static TRUNCATION_MESSAGE: OnceLock<String> = OnceLock::new();

/// Installs signal handlers that stop `monitor`, and tunes the allocator, for a job that reads `input_names`.
pub(crate) fn configure_process(monitor: &Monitor, input_names: &str) {
    tune_allocator();
    TRUNCATION_MESSAGE.get_or_init(|| {
        format!("error: {input_names}: the file changed while it was being read\n  help: wait until whatever writes it has finished, or work on a copy\n")
    });
    // SAFETY: the handler calls only functions that are safe in one, and ignoring a signal runs no code.
    unsafe {
        if libc::signal(SIGBUS, report_truncation as extern "C" fn(c_int) as libc::sighandler_t) != libc::SIG_ERR {
            spilljoin_storage::enable_file_mapping();
        }
        // A file past `ulimit -f` then fails its write, which gets a message.
        libc::signal(SIGXFSZ, libc::SIG_IGN);
    }

    // Where this fails the signals keep their default action, which on Linux leaves nothing behind either.
    let monitor = monitor.clone();
    let _ = std::thread::Builder::new().stack_size(128 * 1024).spawn(move || {
        let handled_signals = [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
        if let Some(signal) = Signals::new(handled_signals).ok().and_then(|mut signals| signals.forever().next()) {
            RECEIVED_SIGNAL.store(signal, Relaxed);
            monitor.stop();
            std::thread::sleep(CLEANUP_TIMEOUT);
            let start_time = Instant::now();
            while spilljoin_storage::PendingCleanup::is_any_pending() && start_time.elapsed() < OUTPUT_CLEANUP_TIMEOUT {
                std::thread::sleep(CLEANUP_TIMEOUT);
            }
            reraise_signal();
        }
    });
}

/// Replaces a closed standard input or output with a descriptor on which every read or write fails.
///
/// A Rust program must call this before `main`: its runtime opens `/dev/null` for reading and writing in their place,
/// which would turn a closed input into an empty table and discard the output without an error.
pub extern "C" fn occupy_closed_standard_streams() {
    for (descriptor, opposite_mode) in [(libc::STDIN_FILENO, libc::O_WRONLY), (libc::STDOUT_FILENO, libc::O_RDONLY)] {
        // SAFETY: `F_GETFD` only reads a flag, and the path is a valid C string. `open` returns the lowest free
        // descriptor, which is the closed one.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == -1 {
                libc::open(c"/dev/null".as_ptr(), opposite_mode);
            }
        }
    }
}

/// Terminates the process with the signal that stopped the job, so that a calling shell stops too.
pub(crate) fn reraise_signal() -> u8 {
    let _ = emulate_default_handler(RECEIVED_SIGNAL.load(Relaxed));
    1
}

/// Returns whether `signal` is ignored, as under `nohup` or in a background job, where it must stay ignored.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

extern "C" fn report_truncation(_: c_int) {
    let message = TRUNCATION_MESSAGE.get().map_or("", String::as_str);
    // SAFETY: both calls are async-signal-safe, and the message is never freed.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1);
    }
}

/// By default glibc keeps ever larger freed blocks for itself, and those still count as resident.
fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these calls only set thresholds, and `limit` is valid for writes.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 * 1024);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1024 * 1024);
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        if libc::getrlimit(libc::RLIMIT_AS, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY {
            // Each further arena takes 64 MiB of address space.
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}
