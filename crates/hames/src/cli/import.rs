//! `hames import`.

use super::Failure;

#[derive(clap::Args)]
pub struct ImportArgs {}

pub async fn run(_args: ImportArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}
