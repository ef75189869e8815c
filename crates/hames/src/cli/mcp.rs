//! `hames mcp`.

use super::Failure;

#[derive(clap::Args)]
pub struct McpArgs {}

pub async fn run(_args: McpArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}
