//! `hames sessions`.

mod atif;
pub mod upkeep;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use hames::parts::Store;
use hames_protocol::methods::*;
use hames_protocol::{Client, Event, Kind, SessionId, TurnEnded, TurnStarted};
use hames_store::bundle;
use serde::Serialize;

use super::args::{AgentArgs, SessionsArgs, SessionsCommand, Verdict};
use super::logs::Log;
use super::output::{inert, print, print_json, progress};
use super::transcript::Transcript;
use super::{Failure, host};

const FOLLOW_EVERY: Duration = Duration::from_millis(200);

pub async fn run(SessionsArgs { command, config }: SessionsArgs) -> Result<(), Failure> {
    let none = AgentArgs::default();
    let setup = host::setup(
        &config,
        if let SessionsCommand::Compact { agent, .. } = &command { agent } else { &none },
    )?;
    let runtime = host::runtime(&setup)?;
    let store = runtime.store(&setup)?;
    let far = super::far::FarServer::named(&setup)?;
    if far.is_some() && matches!(command, SessionsCommand::Export { .. } | SessionsCommand::Import { .. }) {
        return Err(Failure::usage("export and import work on the store itself; unset HAMES_URL"));
    }
    let client = &*far.unwrap_or_else(|| runtime.connect(store.clone()).into());
    let find = async |id: Option<String>| {
        client.call(id.map_or_else(|| FindParams::Latest(setup.folder.clone()), FindParams::Id)).await
    };
    match command {
        SessionsCommand::List { all, agents, label, rows } => {
            let sessions = client
                .call(ListParams {
                    folder: (!all).then(|| setup.folder.clone()),
                    labels: label.into_iter().collect(),
                    limit: Some(rows.limit),
                    agents,
                    offset: 0,
                })
                .await?;
            let nothing = if all {
                "there are no sessions"
            } else {
                "no session has worked here; --all lists those of other folders"
            };
            table(
                &sessions,
                rows.json,
                nothing,
                |SessionSummary { session, folder, title, updated, .. }| {
                    let place = if all { format!("{}  ", folder.display()) } else { String::new() };
                    format!("{session}  {}  {place}{title}", local_time(*updated))
                },
            )
        }
        SessionsCommand::Search { words, rows } => {
            let hits = client.call(SearchParams::new(words.join(" ")).limit(Some(rows.limit))).await?;
            table(&hits, rows.json, "nothing holds all of those words", |hit| {
                format!("{} {:>5}  {}", hit.session, hit.seq, hit.excerpt)
            })
        }
        SessionsCommand::Show { id, json, follow } => show(client, find(id).await?, json, follow).await,
        SessionsCommand::Fork { id, at } => {
            print(client.call(ForkParams::new(find(id).await?).at(at)).await?.as_str())
        }
        SessionsCommand::Compact { id, focus, .. } => {
            upkeep::compact(client, find(id).await?, setup.clone(), focus).await
        }
        SessionsCommand::Summary { id, replace, undo } => {
            upkeep::summary(client, find(id).await?, setup.clone(), replace.as_deref(), undo).await
        }
        SessionsCommand::Accept(Verdict { id, turn }) => {
            Ok(client.call(JudgeParams::new(find(id).await?, true).turn(turn)).await?)
        }
        SessionsCommand::Reject(Verdict { id, turn }) => {
            Ok(client.call(JudgeParams::new(find(id).await?, false).turn(turn)).await?)
        }
        SessionsCommand::Export { id, output, redact, format } if format == "atif" => {
            if redact {
                return Err(Failure::usage("a trajectory is all content; leave out --redact or --format"));
            }
            let (log, secrets) =
                (Log::read(client, &find(id).await?).await?, host::runtime(&setup)?.secrets(&setup)?);
            write_to(output.as_deref(), async |out| {
                let document =
                    atif::document(&*store, &log, output.as_deref().and_then(Path::parent)).await?;
                writeln!(out, "{}", secrets.mask(format!("{document:#}")))
                    .and_then(|()| out.flush())
                    .map_err(|error| Failure::failed(format!("cannot write the export: {error}")))
            })
            .await
        }
        SessionsCommand::Export { id, output, redact, .. } => {
            let secrets = host::runtime(&setup)?.secrets(&setup)?;
            let holds_secret = |event: &Event| {
                event.data.as_ref().is_some_and(|data| secrets.mask(data.get()) != data.get())
            };
            let tell = |event: &Event| {
                progress(&format!("hames: event {} holds a secret, so its content is left out", event.seq))
            };
            let redacts = |event: &Event| redact || holds_secret(event).then(|| tell(event)).is_some();
            export(&*store, &find(id).await?, redacts, output.as_deref()).await
        }
        SessionsCommand::Request { id, step } => {
            print(&client.call(RequestParams::new(find(Some(id)).await?, step)).await?)
        }
        SessionsCommand::Import { file } => {
            let imported = if file == Path::new("-") {
                bundle::import(&*store, io::stdin()).await
            } else {
                bundle::import(
                    &*store,
                    File::open(&file).map_err(|error| {
                        Failure::usage(format!("cannot read {}: {error}", file.display()))
                    })?,
                )
                .await
            };
            print(
                imported
                    .map_err(|error| {
                        Failure::failed(format!("nothing was imported from {}: {error}", file.display()))
                    })?
                    .as_str(),
            )
        }
        SessionsCommand::Delete { ids } => {
            // All are looked up first, so that one wrong id deletes nothing.
            let mut sessions = std::collections::BTreeSet::new();
            for id in ids {
                sessions.insert(find(Some(id)).await?);
            }
            for session in sessions {
                client.call(DeleteParams { session: Some(session.clone()), ..Default::default() }).await?;
                progress(&format!("deleted {session}"));
            }
            Ok(())
        }
    }
}

fn table<T: Serialize>(
    rows: &[T],
    json: bool,
    nothing: &str,
    line: impl Fn(&T) -> String,
) -> Result<(), Failure> {
    if json {
        return print_json(&rows);
    }
    if rows.is_empty() {
        progress(nothing);
    }
    rows.iter().try_for_each(|row| print(&inert(&line(row))))
}

pub fn local_time(milliseconds: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(milliseconds as i64).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
}

async fn show(client: &dyn Client, session: SessionId, json: bool, follow: bool) -> Result<(), Failure> {
    let (mut transcript, mut after, mut in_turn) = (Transcript::whole(), 0, false);
    loop {
        let events = client.call(EventsParams::new(session.clone()).after(after)).await?;
        if events.is_empty() {
            if !(follow && in_turn) {
                return Ok(());
            }
            tokio::time::sleep(FOLLOW_EVERY).await;
        }
        for event in events {
            after = after.max(event.seq);
            in_turn = event.kind == TurnStarted::KIND || (in_turn && event.kind != TurnEnded::KIND);
            if json {
                print_json(&event)?;
            } else if let Ok(Some(payload)) = event.payload() {
                transcript.lines(&payload).iter().try_for_each(|line| print(&inert(line)))?;
            }
        }
    }
}

async fn export(
    store: &dyn Store,
    session: &SessionId,
    redacts: impl FnMut(&Event) -> bool,
    path: Option<&Path>,
) -> Result<(), Failure> {
    write_to(path, async |out| {
        for blob in bundle::export(store, session, redacts, out).await.map_err(Failure::failed)? {
            progress(&format!("hames: the image {blob} is lost, so the export lacks it"));
        }
        Ok(())
    })
    .await
}

/// Has `write` fill stdout, or a new file that stays only if it succeeds.
async fn write_to(
    path: Option<&Path>,
    write: impl AsyncFnOnce(&mut BufWriter<Box<dyn Write>>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let Some(path) = path else { return write(&mut BufWriter::new(Box::new(io::stdout()))).await };
    let file = File::options().write(true).create_new(true).mode(0o600).open(path).map_err(|error| {
        Failure::usage(format!("cannot create {}: {error}; name a new file", path.display()))
    })?;
    write(&mut BufWriter::new(Box::new(file))).await.inspect_err(|_| drop(fs::remove_file(path)))
}
