//! `hames parts`.

use clap::Args;
use hames_protocol::ErrorCode;
use hames_protocol::methods::*;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, print_json, print_table};
use super::{Failure, host};

#[derive(Args)]
pub struct PartsArgs {
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Print the JSON Schema of a configuration file, with your plugins' settings
    #[arg(long, conflicts_with_all = ["json", "rollback"])]
    schema: bool,
    /// Take back a session's last patch; by default, that of this folder's latest
    #[arg(long, value_name = "SESSION", num_args = 0..=1, conflicts_with = "json")]
    rollback: Option<Option<String>>,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    config: ConfigArgs,
}

pub async fn run(args: PartsArgs) -> Result<(), Failure> {
    let setup = host::setup(&args.config, &args.agent)?;
    if args.schema {
        return print(&format!("{:#}", host::runtime(&setup)?.schema(&setup)?));
    }
    let client = host::client(&setup)?;
    if let Some(id) = args.rollback {
        let session = host::session(&*client, &setup, id).await?;
        client.call(ResumeParams::new(session.clone(), setup)).await.map_err(|error| {
            match error.is(ErrorCode::Busy) {
                true => Failure::failed("the session is open elsewhere; type /parts rollback there"),
                false => error.into(),
            }
        })?;
        let lines = client.call(ChangePartsParams::new(session.clone(), PartsChange::Rollback)).await;
        client.call(CloseParams::new(session)).await?;
        return lines?.iter().try_for_each(|line| print(line));
    }
    let rows = client.call(PartsParams { session: None, setup }).await?;
    if args.json {
        return print_json(&rows);
    }
    print_table(
        ["part", "uses", "set by"],
        rows.iter().flat_map(|row| {
            let settings =
                row.settings.iter().map(|setting| [String::new(), setting.line(), setting.source.clone()]);
            [[row.id.clone(), row.uses(), row.source.clone()]].into_iter().chain(settings)
        }),
    )
}
