//! The `strehl` command.

fn main() -> std::process::ExitCode {
    strehl::main(std::env::args_os())
}
