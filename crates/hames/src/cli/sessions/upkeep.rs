//! The `hames sessions` commands that open a session in order to change it, and those about its summary.

use std::path::Path;

use hames_agent::SUMMARY;
use hames_protocol::methods::*;
use hames_protocol::{
    Client, Content, HistoryCompacted, Item, Kind, Payload, RpcError, SessionId, TurnOptions,
};

use crate::cli::output::{print, progress};
use crate::cli::{Failure, exec, files};

/// Does `work` as the session's writer.
pub async fn while_open<T>(
    client: &dyn Client,
    session: &SessionId,
    setup: Setup,
    work: impl AsyncFnOnce() -> Result<T, RpcError>,
) -> Result<T, Failure> {
    client.call(ResumeParams::new(session.clone(), setup)).await?;
    let outcome = work().await;
    client.call(CloseParams::new(session.clone())).await?;
    Ok(outcome?)
}

pub async fn compact(
    client: &dyn Client,
    session: SessionId,
    setup: Setup,
    focus: String,
) -> Result<(), Failure> {
    let ended = while_open(client, &session, setup, async || {
        let options = TurnOptions { compact: Some(focus), ..TurnOptions::default() };
        client.call(StartParams::new(session.clone(), "").options(options)).await?;
        client.call(WaitParams::new(session.clone())).await
    });
    exec::failure(&ended.await?).map_or(Ok(()), Err)?;
    progress(&format!("compacted {session}; `hames sessions summary` shows what the model will go on from"));
    Ok(())
}

pub async fn summary(
    client: &dyn Client,
    session: SessionId,
    setup: Setup,
    replacement: Option<&Path>,
    undo: bool,
) -> Result<(), Failure> {
    let (seq, text) = last_summary(client, &session)
        .await?
        .ok_or_else(|| Failure::usage(format!("session {session} was never compacted")))?;
    if undo {
        let fork = client.call(ForkParams::new(session).at(Some(seq - 1))).await?;
        progress("this new session has the conversation as it was before that summary; go on with --resume");
        return print(fork.as_str());
    }
    match replacement {
        Some(path) => {
            let text = files::read_text("--replace", path)?;
            while_open(client, &session, setup, async || {
                client.call(RewriteParams::new(session.clone(), SUMMARY.into(), text)).await
            })
            .await
        }
        None => print(&text.ok_or_else(|| {
            Failure::failed("the provider compacted this session, and only its model can read the result")
        })?),
    }
}

/// The last compaction's event number, and its summary if it has a readable one.
async fn last_summary(
    client: &dyn Client,
    session: &SessionId,
) -> Result<Option<(u64, Option<String>)>, Failure> {
    let (mut after, mut last) = (0, None);
    loop {
        let events = client.call(EventsParams::new(session.clone()).after(after)).await?;
        let Some(end) = events.iter().map(|event| event.seq).max() else { break };
        (after, last) =
            (end, events.into_iter().rfind(|event| event.kind == HistoryCompacted::KIND).or(last));
    }
    Ok(last.map(|event| match event.payload() {
        Ok(Some(Payload::HistoryCompacted(compacted))) => (event.seq, summary_in(&compacted)),
        _ => (event.seq, None),
    }))
}

pub fn summary_in(compacted: &HistoryCompacted) -> Option<String> {
    let history: Vec<Item> = serde_json::from_value(compacted.state["history"].clone()).ok()?;
    let mut pieces = history
        .into_iter()
        .filter_map(|item| if let Item::User { content } = item { Some(content) } else { None })
        .flatten();
    pieces.find_map(|piece| match piece {
        Content::Fragment(fragment) if fragment.name == SUMMARY => Some(fragment.text),
        _ => None,
    })
}
