use super::{Exit, Terminal};

#[derive(clap::Args)]
pub struct Doctor {}

impl Doctor {
    pub fn run(self, _: &Terminal) -> crate::error::Result<Exit> {
        Err(crate::error::Error::new("not written"))
    }
}
