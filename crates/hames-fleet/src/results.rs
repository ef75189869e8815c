//! How the sessions of a batch have ended, as nobody has waited for them.

use hames_kernel::parts::Store;
use hames_protocol::methods::ListParams;
use hames_protocol::{Outcome, Payload, SessionId};
use serde_json::json;

use crate::fleet::{Fleet, Result, failed, invalid, store_error};

/// In the notice of a push that has failed.
pub const NOT_PUSHED: &str = "was not pushed";
const DONE: &str = "done";

/// The outcome of its last turn, and what went wrong.
async fn outcome(store: &dyn Store, session: &SessionId) -> Result<(String, String)> {
    let (mut after, mut name, mut problem) = (0, "unfinished".to_owned(), String::new());
    while let page = store.read(session, after).await.map_err(store_error)?
        && let Some(last) = page.last()
    {
        after = last.seq;
        for payload in page.iter().filter_map(|event| event.payload().ok()?) {
            match payload {
                Payload::TurnStarted(_) => (name, problem) = ("unfinished".into(), String::new()),
                Payload::NoticeRaised(notice) if notice.text.contains(NOT_PUSHED) => problem = notice.text,
                Payload::TurnEnded(ended) if ended.outcome == Outcome::Done && !problem.is_empty() => {
                    name = "unpushed".into()
                }
                Payload::TurnEnded(ended) => {
                    name = json!(ended.outcome).as_str().unwrap_or_default().into();
                    problem = ended.error.unwrap_or_default();
                }
                _ => {}
            }
        }
    }
    Ok((name, problem))
}

/// One line of tab-separated fields for each session, the latest first.
pub async fn print(fleet: &Fleet, tenant: &str, batch: &str) -> Result {
    fleet.tenant(tenant)?;
    let (store, labels) = (fleet.store(tenant), [("batch".into(), batch.into())].into());
    let sessions = store.list(ListParams { labels, ..Default::default() }).await.map_err(store_error)?;
    let mut others = 0;
    for summary in &sessions {
        let (name, problem) = outcome(&store, &summary.session).await?;
        let repository = summary.labels.get("repository").map_or("", String::as_str);
        let plain = |text: &str| text.replace(char::is_control, " ");
        println!("{}\t{name}\t{}\t{}", summary.session, plain(repository), plain(&problem));
        others += usize::from(name != DONE);
    }
    match (sessions.len(), others) {
        (0, _) => Err(invalid(format!("{tenant} has no session of a batch called {batch} yet"))),
        (_, 0) => Ok(()),
        (all, _) => Err(failed(format!("{others} of {all} sessions are not done"))),
    }
}
