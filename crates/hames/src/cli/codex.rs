//! `hames-codex`.

use super::Failure;

pub async fn run(_arguments: Vec<std::ffi::OsString>) -> Result<(), Failure> {
    Err(Failure::failed("not built"))
}
