//! `hames acp`.

use super::Failure;
use super::args::AcpArgs;

pub async fn run(_args: AcpArgs) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}
