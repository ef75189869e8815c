//! `hames trust`.

use std::io::IsTerminal;

use clap::Args;
use hames_protocol::methods::*;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, progress};
use super::{Failure, host};

#[derive(Args)]
pub struct TrustArgs {
    /// Withdraw the trust instead
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(TrustArgs { remove, config }: TrustArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    if remove {
        host::runtime(&setup)?.distrust(&setup)?;
        progress("the project is no longer trusted");
        return Ok(());
    }
    let client = host::client(&setup)?;
    let mut hashes = Vec::new();
    for Untrusted { hash, origin, allows, text, .. } in
        client.call(UntrustedParams { setup: setup.clone() }).await?
    {
        print(&format!("# {origin}, which allows {allows}\n{}\n", text.trim_end()))?;
        hashes.push(hash);
    }
    if hashes.is_empty() {
        progress("nothing in this project waits for trust");
        return Ok(());
    }
    if std::io::stdin().is_terminal() {
        progress("Trust all of this? [y/N]");
        let answer = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        if !matches!(&*answer.trim().to_lowercase(), "y" | "yes") {
            return Err(Failure::failed("nothing was trusted"));
        }
    }
    client.call(TrustParams { hashes, setup }).await?;
    progress("this is trusted until it changes; `hames trust --remove` withdraws that");
    Ok(())
}
