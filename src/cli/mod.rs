//! The command line: a file for each command, which parses, calls the library and prints.

mod accept;
mod analyze;
mod bench;
mod calibrate;
mod completions;
mod ctl;
mod devices;
mod doctor;
mod export;
mod init;
mod inspect;

mod options;
mod replay;
mod run;
mod signals;
mod sim;
mod stage;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use terminal::Terminal;

use crate::rig::Drivers;

/// A real-time controller for adaptive optics.
#[derive(Parser)]
#[command(name = "strehl", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON document. Logs and progress always go to standard error
    #[arg(long, global = true, display_order = 100)]
    json: bool,
}

const AFTER_HELP: &str = "Example:\n  strehl run --preset lab --duration 5s\n\n\
    Exit status: 0 success, 1 a failed verdict or a tripped loop, 2 bad input or no valid result.";

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Devices(devices::DevicesCommand),
    Calibrate(calibrate::Calibrate),
    Run(run::RunCommand),
    Ctl(ctl::Ctl),
    Stage(stage::StageCommand),
    Sim(sim::Sim),
    Replay(replay::Replay),
    Analyze(analyze::Analyze),
    Export(export::Export),
    Inspect(inspect::Inspect),
    Doctor(doctor::Doctor),
    Accept(accept::Accept),
    Bench(bench::BenchCommand),
    Completions(completions::Completions),
}

/// How a command ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Failed = 1,
    Invalid = 2,
}

impl Exit {
    fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Success }
    }
}

/// Runs the `strehl` command, and returns its exit status. The first argument is the program's name.
///
/// Call this as the whole body of a program: like the command, it prints, sets up the log, and handles
/// signals.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    main_with(arguments, Drivers::new())
}

/// Runs the `strehl` command as [`main`] does. A rig can also name these drivers.
pub fn main_with(arguments: impl IntoIterator<Item = OsString>, drivers: Drivers) -> ExitCode {
    let cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        // `--help` and `--version` end here too, with success.
        Err(ending) => {
            _ = ending.print();
            return ExitCode::from(ending.exit_code() as u8);
        }
    };
    let terminal = Terminal::new(cli.json);
    let run = || match cli.command {
        Command::Init(command) => command.run(&terminal),
        Command::Devices(command) => command.run(&terminal),
        Command::Calibrate(command) => command.run(&terminal, &drivers),
        Command::Run(command) => command.run(&terminal, &drivers),
        Command::Ctl(command) => command.run(&terminal),
        Command::Stage(command) => command.run(&terminal),
        Command::Replay(command) => command.run(&terminal),
        Command::Analyze(command) => command.run(&terminal),
        Command::Sim(command) => command.run(&terminal),
        Command::Export(command) => command.run(&terminal),
        Command::Inspect(command) => command.run(&terminal),
        Command::Doctor(command) => command.run(&terminal),
        Command::Accept(command) => command.run(&terminal, &drivers),
        Command::Bench(command) => command.run(&terminal),
        Command::Completions(command) => command.run(&terminal),
    };
    let exit = run().unwrap_or_else(|error| {
        terminal.error(&error);
        Exit::Invalid
    });
    ExitCode::from(exit as u8)
}
