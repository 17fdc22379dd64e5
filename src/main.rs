//! The `strehl` command.

fn main() -> std::process::ExitCode {
    strehl::binding::quiet_decoder_panics();
    strehl::main(std::env::args_os())
}
