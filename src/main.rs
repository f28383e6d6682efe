//! The `spilljoin` program.

/// Runs before the Rust runtime starts.
#[allow(unsafe_code, reason = "the loader calls each pointer in this section; the function needs no runtime")]
#[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_os = "macos"), unsafe(link_section = ".init_array"))]
#[used]
static BEFORE_MAIN: extern "C" fn() = spilljoin_command::occupy_closed_standard_streams;

fn main() -> std::process::ExitCode {
    spilljoin_command::main(std::env::args_os()).into()
}
