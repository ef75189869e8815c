//! A turn that a command runs for its own ends. It is a session like any other, so it is logged and
//! counts against the daily cap, but in a folder of its own, so that `--continue` never picks it.

use std::fs;

use hames_protocol::methods::*;
use hames_protocol::{SessionId, TurnEnded};
use serde_json::Value;

use crate::cli::{Failure, host};

/// What `word.txt` in that folder holds.
pub const WORD: &str = "marigold";

pub async fn turn(
    setup: Setup,
    entry: &str,
    settings: &[(&str, Value)],
    text: &str,
) -> Result<(SessionId, TurnEnded), Failure> {
    let folder = host::host(&setup)?.data_folder.join("trials");
    let prepared =
        fs::create_dir_all(folder.join(".git")).and_then(|()| fs::write(folder.join("word.txt"), WORD));
    prepared.map_err(|error| {
        Failure::failed(format!("cannot write in {}: {error}; set HAMES_HOME", folder.display()))
    })?;
    let mut setup = Setup { folder, entry: entry.into(), ..setup };
    // The user's hooks and servers are about their own work, of which this is no part.
    let always = [
        ("mode", "plan".into()),
        ("parts.tool.mcp.enabled", false.into()),
        ("parts.policy.hooks.enabled", false.into()),
    ];
    for (key, value) in always.iter().chain(settings) {
        setup.settings.push(Setting {
            key: key.to_string(),
            value: value.clone(),
            source: format!("hames {entry}"),
        });
    }
    let client = host::client(&setup)?;
    let session = client.call(CreateParams::new(setup)).await?.session;
    client.call(StartParams::new(session.clone(), text)).await?;
    let ended = client.call(WaitParams::new(session.clone())).await?;
    client.call(CloseParams::new(session.clone())).await?;
    Ok((session, ended))
}
