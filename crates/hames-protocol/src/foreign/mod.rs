//! What the translations into other agents' protocols share. It is no part of the supported API.

mod call;
mod edit;
mod follow;
mod peer;

use async_trait::async_trait;
pub use call::{CallView, Peek};
pub use edit::{Edit, EditKind, Passage};
pub use follow::{Beat, Follower, Todo, Voice};
pub use peer::{Incoming, Peer, field, invalid, line, optional};

use crate::methods::*;
use crate::{Client, InputKind, Notification, RpcError, SessionId};

/// Speaks a foreign protocol on one side and the method table on the other.
///
/// It is given one message at a time, so what it says is in order: a turn is acknowledged before its first event.
#[async_trait]
pub trait Translator: Send {
    /// Takes a line from the foreign client.
    async fn receive(&mut self, line: &[u8]);
    /// Takes a notification from hames.
    async fn notified(&mut self, notification: Notification);
    /// The lines for the foreign client since the last call.
    fn output(&mut self) -> Vec<String>;
    /// Closes its sessions.
    async fn close(&mut self);
}

/// Interrupts a turn and withdraws what waits in the inbox, which would otherwise go out with the next.
pub async fn stop(client: &dyn Client, session: SessionId) -> Result<(), RpcError> {
    let inbox = client.call(StatusParams { session: session.clone() }).await?.inbox;
    for input in inbox.into_iter().filter(|input| input.kind != InputKind::Inject) {
        let _the_model_may_have_it =
            client.call(WithdrawParams { session: session.clone(), input: input.id }).await;
    }
    client.call(InterruptParams { session }).await
}

/// The models of providers that have a key.
pub async fn usable_models(client: &dyn Client, setup: Setup) -> Result<Vec<String>, RpcError> {
    let mut providers = client.call(ProvidersParams { setup: setup.clone() }).await?;
    providers.retain(|provider| provider.has_key && provider.base_url.is_some());
    let names =
        client.call(ModelsParams { words: Vec::new(), setup }).await?.into_iter().map(|model| model.name);
    Ok(names
        .filter(|name| providers.iter().any(|provider| name.split('/').next() == Some(&provider.name)))
        .collect())
}

/// Answers an approval. If that fails and the call still waits, the turn is stopped, as nobody else would answer.
pub async fn answer(client: &dyn Client, params: AnswerParams) -> Result<(), String> {
    let (session, call) = (params.session.clone(), params.call);
    let Err(error) = client.call(params).await else { return Ok(()) };
    let status = client.call(StatusParams { session: session.clone() }).await;
    if !status.is_ok_and(|status| status.approvals.iter().any(|approval| approval.asked.call == call)) {
        return Ok(());
    }
    drop(stop(client, session).await);
    Err(format!("the answer could not be used, so the turn stops: {error}"))
}
