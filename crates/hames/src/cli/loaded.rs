//! `hames loaded`.

use clap::Args;
use hames_protocol::methods::*;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print_json, print_table, progress};
use super::{Failure, host};

#[derive(Args)]
pub struct LoadedArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(args: LoadedArgs) -> Result<(), Failure> {
    let mut setup = Setup { headless: false, bound: true, ..host::setup(&args.config, &args.agent)? };
    let client = host::client(&setup)?;
    if client
        .call(ConfigParams { setup: setup.clone() })
        .await?
        .settings
        .iter()
        .all(|setting| setting.key != "model")
    {
        // No request is sent, so any model will do.
        setup.config.insert("model".into(), "llamacpp/none".into());
    }
    let session = client.call(CreateParams::new(setup)).await?.session;
    let all = client.call(LoadedParams::new(session.clone())).await?;
    client.call(CloseParams::new(session)).await?;
    if args.json {
        return print_json(&all);
    }
    if all.is_empty() {
        progress("there are no instructions, skills, hooks or servers here");
        return Ok(());
    }
    let row = |Loaded { kind, name, origin, note, skipped }| {
        [kind, name, origin, if skipped { format!("skipped: {note}") } else { note }]
    };
    print_table(["kind", "name", "from", ""], all.into_iter().map(row))
}
