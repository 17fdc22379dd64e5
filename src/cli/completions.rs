//! `strehl completions`

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::{Cli, Exit, Terminal};
use crate::error::Result;

/// Print a script that makes a shell complete strehl's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  strehl completions bash > ~/.local/share/bash-completion/completions/strehl
  strehl completions zsh > ~/.zfunc/_strehl    # a folder in your fpath
  strehl completions fish > ~/.config/fish/completions/strehl.fish")]
pub struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "strehl", &mut script);
        let script = String::from_utf8_lossy(&script);
        terminal.result(&json!({ "shell": self.shell.to_string(), "script": script }), &script)?;
        Ok(Exit::Success)
    }
}
