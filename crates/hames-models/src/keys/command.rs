//! Runs a command of the user's that prints a secret.

use std::process::Stdio;
use std::time::Duration;

use hames_kernel::shorten;

use crate::Variables;

/// Time enough to unlock a password manager.
const TIMEOUT: Duration = Duration::from_secs(120);

pub async fn run(command: &str, variables: &Variables) -> Result<String, String> {
    #[expect(
        clippy::disallowed_methods,
        reason = "it needs the user's credentials, which `Env` must never reach"
    )]
    let mut child = tokio::process::Command::new("/bin/sh");
    // Not in the project, whose files must not decide what runs here.
    child
        .args(["-c", command])
        .current_dir("/")
        .env_clear()
        .envs(variables)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, child.output()).await;
    let output = output
        .map_err(|_| format!("no answer in {} s", TIMEOUT.as_secs()))?
        .map_err(|error| error.to_string())?;
    let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if !output.status.success() {
        return Err(format!(
            "{} ({})",
            shorten(String::from_utf8_lossy(&output.stderr).trim(), 600),
            output.status
        ));
    }
    Some(printed).filter(|printed| !printed.is_empty()).ok_or_else(|| "it printed nothing".into())
}
