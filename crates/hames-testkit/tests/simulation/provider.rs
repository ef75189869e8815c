//! A model that makes random calls and fails in each way that the kernel knows, and a provider that bills it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use hames_kernel::parts::{Model, ModelError, ModelErrorKind, ModelEvent, Patience, Request};
use hames_kernel::{item_tokens, tokens};
use hames_protocol::*;
use serde_json::json;

use crate::actions::{TOOL, arguments, invent};
use crate::scenario::Sabotage;
use crate::wiring::Place;
use crate::world::World;

pub const NANOS_PER_TOKEN: u64 = 1_000;
/// As a multiple of the input's.
pub const OUTPUT_PRICE: u64 = 2;
const MAX_OUTPUT: u64 = 200;
const PATIENCE: Duration = Duration::from_millis(400);

type Sent = Result<ModelEvent, ModelError>;

pub struct Provider {
    world: Arc<World>,
    place: Arc<Place>,
    profile: ModelProfile,
}

impl Provider {
    pub fn serving(name: &str, world: &Arc<World>, place: &Arc<Place>) -> Arc<dyn Model> {
        let profile = ModelProfile {
            model: name.into(),
            context_window: world.scenario.window,
            max_output: Some(MAX_OUTPUT),
            prices: Some(Prices { input: 1.0, output: OUTPUT_PRICE as f64, ..Prices::default() }),
            ..ModelProfile::default()
        };
        Arc::new(Self { world: world.clone(), place: place.clone(), profile })
    }

    fn call(&self) -> Call {
        let World { model: dice, scenario, .. } = &*self.world;
        let prompt = format!("Do job {}.", dice.below(1_000));
        let (name, arguments) = match dice.below(12) {
            _ if !dice.chance(scenario.odds.agent) => {
                (TOOL, arguments(invent(&self.world, dice, self.place.may_only_read)))
            }
            0 => ("agent_control", json!({"action": dice.pick(&["wait", "stop"])})),
            1 => ("agent", json!({"prompt": prompt, "id": "general-1"})),
            2 => {
                let second = json!({"id": "b", "prompt": prompt, "after": dice.pick(&[&[][..], &["a"]])});
                ("tasks", json!({"tasks": [{"id": "a", "prompt": prompt}, second]}))
            }
            _ => {
                let (role, background) = (dice.pick(&["general", "general", "explore"]), dice.chance(30));
                (
                    "agent",
                    json!({"prompt": prompt, "role": role, "background": background, "fork": dice.chance(25)}),
                )
            }
        };
        Call { name: name.into(), arguments: arguments.to_string(), ..Call::default() }
    }

    fn reply(&self, is_aside: bool) -> Reply {
        let dice = &self.world.model;
        let works = !is_aside && dice.chance(85) && {
            let mut ledger = self.world.ledger.lock();
            let left = ledger.work_left;
            ledger.work_left = left.saturating_sub(1);
            left > 0 && !ledger.is_calm
        };
        Reply {
            text: "word ".repeat(1 + dice.below(30)),
            calls: (0..if works { 1 + dice.below(3) } else { 0 }).map(|_| self.call()).collect(),
            raw: dice.chance(30).then(|| Raw { origin: String::new(), value: "signed".into() }),
            ..Reply::default()
        }
    }

    /// What it sends, and whether it then falls silent instead of ending the stream.
    fn response(&self, is_aside: bool, input: u64, most: u64) -> (Vec<Sent>, bool) {
        use ModelErrorKind::*;
        let World { model: dice, scenario, .. } = &*self.world;
        let (mut reply, piece) = (self.reply(is_aside), Ok(ModelEvent::Delta(Delta::Text("word".into()))));
        if self.world.trouble(dice, scenario.odds.bad_reply) {
            self.world.reach("bad replies");
            let kind =
                dice.pick(&[Passing, Passing, Unreachable, Overflow, Signature, Signature, Rejected, Fatal]);
            let error = Err(ModelError::new(kind, "the provider failed"));
            match dice.below(12) {
                0..5 => return (vec![error], false),
                5 => return (vec![piece, error], false),
                6 => return (vec![piece], dice.chance(50)),
                7 => return (Vec::new(), true),
                8 => reply = Reply::default(),
                9 => reply.stop = dice.pick(&[Stop::Length, Stop::Pause, Stop::Refusal]),
                10 => reply.calls.push(Call { name: "nonsense".into(), ..Call::default() }),
                _ => reply.calls.push(Call {
                    name: TOOL.into(),
                    arguments: "{\"comm".into(),
                    ..Call::default()
                }),
            }
        }
        let output = if dice.chance(50) { most } else { 1 + dice.below(most as usize) as u64 };
        (vec![piece, Ok(ModelEvent::Done(reply, Usage { input, output, ..Usage::default() }))], false)
    }
}

/// Closes a bill when the kernel lets go of the stream.
struct Meter<'a> {
    world: &'a World,
    bill: usize,
    output: u64,
    is_refused: bool,
    is_whole: bool,
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let bill = &mut self.world.ledger.lock().bills[self.bill];
        if std::mem::take(&mut bill.is_in_flight) {
            (bill.input, bill.output) = (if self.is_refused { 0 } else { bill.input }, self.output);
            bill.step_of = bill.step_of.filter(|_| self.is_whole);
        }
    }
}

impl Meter<'_> {
    fn count(&mut self, sent: &Sent) {
        match sent {
            Ok(ModelEvent::Done(_, usage)) => (self.output, self.is_whole) = (usage.output, true),
            Ok(_) => self.output += 1,
            Err(_) => self.is_refused = self.output == 0,
        }
    }
}

impl Model for Provider {
    fn profile(&self) -> &ModelProfile {
        &self.profile
    }

    fn patience(&self) -> Patience {
        Patience::new(PATIENCE, PATIENCE).retries(2).backoff(Duration::from_millis(5))
    }

    fn stream<'a>(&'a self, request: &'a Request) -> BoxStream<'a, Sent> {
        let (world, mut request) = (&*self.world, request.clone());
        if world.ledger.lock().is_dead {
            return stream::pending().boxed();
        }
        // A cap holds only as far as the kernel's estimate does, so this provider counts as the kernel would.
        let input =
            tokens(&request.prompt.system) + request.items.iter().map(|item| item_tokens(item)).sum::<u64>();
        if world.has(Sabotage::UnloggedMessage) {
            request.items.insert(0, Item::User { content: vec![Content::text("Be brief.")] }.into());
        }
        let (bill, is_aside) = world.ledger.lock().request_arrives(&self.place, &request, input);
        let (events, falls_silent) = self.response(is_aside, input, request.settings.max_output.unwrap());
        let mut meter = Meter { world, bill, output: 0, is_refused: false, is_whole: false };
        let delayed = stream::iter(events).then(move |sent| async move {
            if !matches!(sent, Ok(ModelEvent::Delta(_))) {
                tokio::time::sleep(world.model.millis(30)).await;
            }
            sent
        });
        let silence = stream::pending().take(falls_silent.into());
        delayed.chain(silence).inspect(move |sent| meter.count(sent)).boxed()
    }
}
