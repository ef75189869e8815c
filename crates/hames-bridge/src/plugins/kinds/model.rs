use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use hames_kernel::parts::{Model, ModelError, ModelErrorKind, ModelEvent, Patience, Request};
use hames_kernel::{Turn, item_tokens, tokens};
use hames_protocol::{ModelProfile, Reply, RpcError, Usage};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::plugins::callbacks::Scope;
use crate::plugins::link::Fault;
use crate::plugins::remote::{failed, wrapped};
use crate::plugins::{Remote, code};

fn own_patience() -> Patience {
    Patience::new(Duration::from_secs(1_800), Duration::from_secs(900))
        .retries(2)
        .backoff(Duration::from_millis(500))
}

/// A plugin's model, or its router.
pub struct RemoteModel {
    remote: Remote,
    inner: Option<Arc<dyn Model>>,
    /// Those that it may route to, by the names in its row.
    others: Vec<(String, Arc<dyn Model>)>,
    profile: ModelProfile,
}

impl RemoteModel {
    /// The `api` of a model that only a plugin can reach.
    pub const API: &str = "plugin";

    /// hames keeps the keys of `inner` and `others`.
    pub fn new(remote: Remote, inner: Option<Arc<dyn Model>>, others: Vec<(String, Arc<dyn Model>)>) -> Self {
        let (part, name) = (&remote.part, remote.name());
        let own = || ModelProfile {
            api: Self::API.into(),
            base_url: format!("plugin:{name}"),
            model: name,
            ..Default::default()
        };
        let mut profile = inner.as_ref().map_or_else(own, |inner| inner.profile().clone());
        // The conversation must fit whichever takes a step.
        let windows = others.iter().filter_map(|(_, model)| model.profile().context_window);
        profile.context_window = windows.chain(part.context_window.or(profile.context_window)).min();
        profile.max_output = part.max_output.or(profile.max_output);
        // A wrapper cannot make its model's requests cheaper.
        profile.prices = profile.prices.or(part.prices.clone());
        Self { remote, inner, others, profile }
    }

    async fn reply(
        &self,
        request: &Request,
        events: UnboundedSender<ModelEvent>,
    ) -> Result<ModelEvent, ModelError> {
        let (events, is_sent, outcome) = (&events, &AtomicBool::new(false), &Mutex::new(None));
        let next = |_| {
            async move {
                let mut stream = wrapped(&self.inner)?.stream(request);
                if is_sent.swap(true, Relaxed) {
                    return Err(failed("`next` runs a request once, as only that is reserved; for more, answer with an error that asks for a retry"));
                }
                loop {
                    let broken = || Err(ModelError::new(ModelErrorKind::Passing, "the reply ended before it was complete"));
                    match stream.next().await.unwrap_or_else(broken) {
                        Ok(ModelEvent::Done(reply, usage)) => {
                            *outcome.lock() = Some(Ok(usage));
                            return Ok(json!({"reply": reply, "usage": usage}));
                        }
                        Ok(event) => drop(events.send(event)),
                        Err(error) => {
                            let message = outcome.lock().insert(Err(error)).as_ref().err().map(ToString::to_string);
                            return Err(RpcError { code: code::MODEL_FAILED, message: message.unwrap_or_default() });
                        }
                    }
                }
            }
            .boxed()
        };
        let images: BTreeMap<_, _> = request
            .images
            .iter()
            .map(|(hash, bytes)| (hash.to_string(), BASE64_STANDARD.encode(bytes)))
            .collect();
        let params = json!({
            "system": request.prompt.system, "tools": request.prompt.tools, "items": request.items,
            "options": request.settings, "cache_key": request.cache_key, "images": images,
        });
        let asked = self
            .remote
            .ask("stream", params, &Scope { events: Some(events), ..Scope::default() }, &next)
            .await;
        let read = asked.and_then(|answer| read(answer).map_err(|why| self.remote.misshapen("stream", why)));
        match (read, outcome.lock().take()) {
            // What the provider has billed counts, whatever the plugin says.
            (Ok((reply, _)), Some(Ok(usage))) => Ok(ModelEvent::Done(reply, usage)),
            (Ok((reply, usage)), _) => {
                let usage =
                    usage.filter(|usage| usage.all_input() > 0).unwrap_or_else(|| estimate(request, &reply));
                Ok(ModelEvent::Done(reply, usage))
            }
            (Err(Fault::Refused(error)), Some(Err(own))) if error.code == code::MODEL_FAILED => Err(own),
            (Err(fault), _) => {
                let kind = match &fault {
                    Fault::Refused(RpcError { code: code::OVERFLOW, .. }) => ModelErrorKind::Overflow,
                    Fault::Refused(RpcError { code: code::RETRY, .. }) | Fault::Lost(_) => {
                        ModelErrorKind::Passing
                    }
                    _ => ModelErrorKind::Fatal,
                };
                Err(ModelError::new(kind, self.remote.explain(&fault)))
            }
        }
    }
}

fn read(mut answer: Value) -> Result<(Reply, Option<Usage>), String> {
    #[derive(serde::Deserialize)]
    struct Answer {
        reply: Reply,
        usage: Option<Usage>,
    }
    let calls = answer.pointer_mut("/reply/calls").and_then(Value::as_array_mut);
    for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
        call.insert("id".into(), 0.into());
        if let Some(arguments) = call.get_mut("arguments").filter(|arguments| !arguments.is_string()) {
            *arguments = arguments.to_string().into();
        }
    }
    let Answer { reply, usage } =
        serde_path_to_error::deserialize(answer).map_err(|error| error.to_string())?;
    Ok((reply, usage))
}

fn estimate(request: &Request, reply: &Reply) -> Usage {
    let input = tokens(&json!(request.prompt).to_string())
        + request.items.iter().map(|item| item_tokens(item)).sum::<u64>();
    Usage { input, output: tokens(&json!(reply).to_string()), estimated: true, ..Usage::default() }
}

impl Model for RemoteModel {
    fn profile(&self) -> &ModelProfile {
        &self.profile
    }

    fn patience(&self) -> Patience {
        self.inner.as_ref().map_or_else(own_patience, |inner| inner.patience())
    }

    fn can_compact(&self) -> bool {
        self.others.is_empty() && self.inner.as_ref().is_some_and(|inner| inner.can_compact())
    }

    fn choose<'a>(&'a self, turn: &'a Turn) -> BoxFuture<'a, Option<Arc<dyn Model>>> {
        let Self { remote, inner, others, .. } = self;
        Box::pin(async move {
            if !remote.part.has("route") {
                return inner.as_ref().filter(|_| !remote.part.has("stream"))?.choose(turn).await;
            }
            let (names, next) =
                (Vec::from_iter(others.iter().map(|(name, _)| name)), |_| async { Ok(Value::Null) }.boxed());
            let chosen = remote
                .ask::<Option<String>>("route", json!({"models": names}), &Scope::of_turn(turn), &next)
                .await;
            let found = |name: String| {
                let model = others.iter().find(|(other, _)| *other == name).map(|(_, model)| model.clone());
                model.ok_or_else(|| {
                    remote.misshapen("route", format!("{name:?} is not in `parts.model.models`"))
                })
            };
            match chosen.and_then(|name| name.map(found).transpose()) {
                Ok(model) => model,
                Err(fault) => {
                    turn.notify(&format!(
                        "the step goes to {}, as {}",
                        self.profile.name(),
                        remote.explain(&fault)
                    ))
                    .await;
                    None
                }
            }
        })
    }

    fn stream<'a>(&'a self, request: &'a Request) -> BoxStream<'a, Result<ModelEvent, ModelError>> {
        if let Some(inner) = self.inner.as_ref().filter(|_| !self.remote.part.has("stream")) {
            return inner.stream(request);
        }
        let (sender, mut events) = unbounded_channel();
        let early = stream::poll_fn(move |context| events.poll_recv(context)).map(Ok);
        // The last event waits for all the early ones, as the kernel reads none after it.
        let (done, last) = tokio::sync::oneshot::channel();
        let work = stream::once(self.reply(request, sender).map(|reply| drop(done.send(reply))));
        let work = work.filter_map(|()| std::future::ready(None));
        stream::select(early, work).chain(stream::once(last).flat_map(stream::iter)).boxed()
    }
}
