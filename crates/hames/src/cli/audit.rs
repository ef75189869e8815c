//! `hames audit`.

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use hames_protocol::methods::{AuditedCall, EventsParams, Setup};
use hames_protocol::*;
use hames_store::audit::{self, Audit};
use hames_store::bundle;
use hames_store::trail::Trail;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, print_json, print_table, progress};
use super::{Failure, files, host, sessions};

#[derive(Args)]
pub struct AuditArgs {
    #[command(subcommand)]
    command: AuditCommand,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Check the chain, the signatures and who certified each agent. Exits 1 at a bad event or an unsigned tail
    Verify {
        /// A session, or an exported file (`-` for stdin); by default, this folder's latest session
        subject: Option<String>,
        /// The keys to trust, as `hames identity` prints them; by default, this installation's
        #[arg(long, value_name = "FILE")]
        jwks: Option<PathBuf>,
    },
    /// List each call that ran or was denied: its agent, who allowed it, and what it touched
    Show {
        /// A session, or an exported file (`-` for stdin); by default, this folder's latest session
        subject: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
}

async fn each_event(
    setup: &Setup,
    subject: Option<String>,
    mut each: impl FnMut(&Event) -> Result<(), String>,
) -> Result<(), Failure> {
    if matches!(subject.as_deref(), Some("-" | "/dev/stdin")) {
        return bundle::read(std::io::stdin(), each)
            .map_err(|error| Failure::failed(format!("stdin: {error}")));
    }
    if let Some(path) =
        subject.as_deref().map(Path::new).filter(|path| path.is_file() || path.extension().is_some())
    {
        let file = File::open(path)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))?;
        return bundle::read(file, each)
            .map_err(|error| Failure::failed(format!("{}: {error}", path.display())));
    }
    if let Some(far) = super::far::FarServer::named(setup)? {
        let (session, mut after) = (host::session(&*far, setup, subject).await?, 0);
        loop {
            let page = far.call(EventsParams::new(session.clone()).after(after)).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.seq;
            page.iter().try_for_each(&mut each).map_err(Failure::failed)?;
        }
    }
    let runtime = host::runtime(setup)?;
    let store = runtime.store(setup)?;
    let session = host::session(&*runtime.connect(store.clone()), setup, subject).await?;
    let data_folder = host::host(setup)?.data_folder;
    audit::each_event(&data_folder, &*store, &session, each).await.map_err(Failure::failed)
}

fn pinned(path: &Path) -> Result<Vec<String>, Failure> {
    let set: serde_json::Value = serde_json::from_str(&files::read_text("--jwks", path)?)
        .map_err(|error| Failure::usage(format!("--jwks: {} is not JSON: {error}", path.display())))?;
    let keys = set["keys"].as_array().into_iter().flatten().filter(|key| key["crv"] == "Ed25519");
    let keys: Vec<_> = keys.filter_map(|key| key["x"].as_str().map(String::from)).collect();
    Some(keys).filter(|keys| !keys.is_empty()).ok_or_else(|| {
        Failure::usage(format!(
            "--jwks: {} holds no Ed25519 key; make it with `hames identity`",
            path.display()
        ))
    })
}

pub async fn run(AuditArgs { command, config }: AuditArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    match command {
        AuditCommand::Verify { subject, jwks } => {
            let mut audit = Audit::new(match jwks {
                Some(path) => pinned(&path)?,
                None => host::runtime(&setup)?.identity(&setup)?.public_keys(),
            });
            each_event(&setup, subject, |event| audit.add(event)).await?;
            print(&audit.finish().map_err(Failure::failed)?)
        }
        AuditCommand::Show { subject, json } => {
            let (mut trail, mut head) = (Trail::default(), Head::default());
            each_event(&setup, subject, |event| {
                event
                    .verify(std::mem::replace(&mut head, event.head()))
                    .map_err(|error| error.to_string())?;
                trail.add(event)
            })
            .await?;
            if trail.redacted > 0 {
                progress(&format!(
                    "{} events are redacted, so denials and hosts may be missing",
                    trail.redacted
                ));
            }
            progress("the signatures are not checked; `hames audit verify` does that");
            if json {
                return print_json(&trail.calls);
            }
            print_table(
                ["event", "time", "agent", "tool", "allowed by", "outcome", "touched"],
                trail.calls.iter().map(row),
            )
        }
    }
}

fn row(call: &AuditedCall) -> [String; 7] {
    let Effects { reads, writes, runs, grants, .. } = &call.effects;
    let files = [("reads", reads), ("writes", writes)]
        .into_iter()
        .flat_map(|(verb, paths)| paths.iter().map(move |path| format!("{verb} {}", path.display())));
    let others = runs
        .iter()
        .map(|command| format!("runs {command:?}"))
        .chain(grants.iter().map(|grant| format!("with {grant}")));
    let touched: Vec<_> =
        files.chain(others).chain(call.network.iter().map(|target| format!("reaches {target}"))).collect();
    let status = call
        .status
        .map_or("unknown".into(), |status| serde_json::json!(status).as_str().unwrap_or_default().to_owned());
    let (time, agent) = (sessions::local_time(call.time), call.agent.chars().take(8).collect());
    [
        call.seq.to_string(),
        time,
        agent,
        call.tool.clone(),
        call.allowed_by.clone(),
        status,
        touched.join(", ").replace('\n', "\\n"),
    ]
}
