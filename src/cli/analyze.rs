use super::{Exit, Terminal};

#[derive(clap::Args)]
pub struct Analyze {}

impl Analyze {
    pub fn run(self, _: &Terminal) -> crate::error::Result<Exit> {
        Err(crate::error::Error::new("not written"))
    }
}
