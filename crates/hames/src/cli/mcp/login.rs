//! `hames mcp login`.

use std::time::Duration;

use clap::Args;
use hames_protocol::methods::Setup;

use crate::cli::output::{print, progress};
use crate::cli::{Failure, browser, host};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct LoginArgs {
    /// The server's name
    name: String,
    /// Only print the page's address
    #[arg(long)]
    no_open: bool,
    /// Delete the log-in instead
    #[arg(long, conflicts_with = "no_open")]
    remove: bool,
}

pub async fn run(LoginArgs { name, no_open, remove }: LoginArgs, setup: &Setup) -> Result<(), Failure> {
    let servers = host::runtime(setup)?.mcp_servers(setup)?;
    if remove {
        return servers
            .logout(&name)
            .await
            .map(|()| progress("the log-in is deleted"))
            .map_err(Failure::usage);
    }
    let failed = |why| Failure::failed(format!("cannot log in: {why}"));
    let login = servers.login(&name).await.map_err(failed)?;
    progress(
        "Open this page. If your browser is on another machine, paste here the address at which it ends up.",
    );
    print(login.page())?;
    if !no_open {
        browser::open(login.page(), setup);
    }
    let (sender, pasted) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let line = std::io::stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty());
        line.map(|line| sender.send(line))
    });
    let returned = tokio::select! {
        returned = login.returned() => returned,
        Ok(pasted) = pasted => pasted,
        () = tokio::time::sleep(PATIENCE) => return Err(failed("no answer came within 10 minutes".into())),
    };
    login.finish(&returned).await.map_err(failed)?;
    progress(&format!("you are logged in to `{name}`, also in sessions that are open"));
    Ok(())
}
