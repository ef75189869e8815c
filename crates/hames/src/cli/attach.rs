//! `hames attach` without a terminal: follows a detached session's turn as `hames exec` would.

use hames_protocol::methods::*;
use hames_protocol::{Event, Kind, Notification, TurnEnded};

use super::args::AttachArgs;
use super::exec::report::Report;
use super::{Failure, daemon, host};

pub async fn follow(args: AttachArgs) -> Result<(), Failure> {
    let mut report = Report::new(args.json);
    let result = watch(args, &mut report).await;
    report.finish(result)
}

async fn watch(args: AttachArgs, report: &mut Report) -> Result<(), Failure> {
    let setup = Setup { headless: false, ..host::setup(&args.config, &args.agent)? };
    let client = daemon::connect(&setup).await?;
    let session =
        client.call(args.id.map_or_else(|| FindParams::Latest(setup.folder.clone()), FindParams::Id)).await?;
    report.watching(&session);
    // The session is not resumed, so it keeps the setup of the client that detached it.
    let (mut last, mut seq) = (Vec::<Event>::new(), 0);
    loop {
        let page = client.call(EventsParams::new(session.clone()).after(seq)).await?;
        let Some(end) = page.iter().map(|event| event.seq).max() else { break };
        for event in page {
            if event.kind == hames_protocol::TurnStarted::KIND {
                last.clear();
            }
            last.push(event);
        }
        seq = end;
    }
    if !last.iter().any(|event| event.kind == TurnEnded::KIND) {
        client.call(SubscribeParams::new(session.clone()).after(seq)).await?;
    }
    let mut logged =
        last.into_iter().map(|event| Notification::Event { session: session.clone(), event: event.into() });
    loop {
        let notification = match logged.next() {
            Some(notification) => Some(notification),
            None => client.notification().await,
        };
        match notification {
            Some(Notification::Event { event, .. }) => {
                report.event(&event);
                if event.kind == TurnEnded::KIND
                    && let Ok(Some(hames_protocol::Payload::TurnEnded(ended))) = event.payload()
                {
                    let failure = report.failure(&*client, &ended).await;
                    report.ended(ended, Vec::new());
                    daemon::let_go(&*client, &session).await;
                    return failure.map_or(Ok(()), Err);
                }
            }
            Some(Notification::Closed { .. }) | None => {
                return Err(Failure::failed(format!(
                    "the daemon is not working on this turn; in a terminal, `hames attach {session}` goes on with it"
                )));
            }
            Some(_) => {}
        }
    }
}
