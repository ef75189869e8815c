//! A driver that uses its handle at random: it ignores errors, drops futures, overlaps them and panics.

use std::sync::Arc;

use async_trait::async_trait;
use hames_agent::DefaultDriver;
use hames_kernel::parts::Driver;
use hames_kernel::{Halt, Turn};
use hames_protocol::RequestSettings;

use crate::actions::{TOOL, arguments, invent, side_question};
use crate::wiring::Place;
use crate::world::{World, panic_on_purpose};

pub struct Careless(pub Arc<World>, pub Arc<Place>);

impl Careless {
    async fn act(&self, turn: &Turn) {
        let (world, dice, settings) = (&*self.0, &self.0.driver, RequestSettings::default());
        match dice.below(40) {
            0..12 => drop(turn.sample(settings).await),
            12..24 => drop(turn.run_calls().await),
            24..27 => drop(turn.take_steers().await),
            27..29 => drop(turn.take_follow_up().await),
            29..33 => drop(turn.call(TOOL, arguments(invent(world, dice, self.1.may_only_read))).await),
            33..35 => drop(turn.aside(side_question(), settings).await),
            35..37 => drop(turn.add_note("note", "Mind the time.").await),
            37..39 => drop(turn.compact("the driver felt like it", "").await),
            _ => panic_on_purpose(),
        }
    }
}

#[async_trait]
impl Driver for Careless {
    async fn run(&self, turn: &Turn) -> Result<String, Halt> {
        if self.0.ledger.lock().is_calm {
            return DefaultDriver::default().run(turn).await;
        }
        let dice = &self.0.driver;
        turn.take_steers().await?;
        for _ in 0..=dice.below(8) {
            self.0.reach("careless acts of a driver");
            match dice.below(4) {
                0 => drop(tokio::time::timeout(dice.millis(20), self.act(turn)).await),
                1 => drop(tokio::join!(self.act(turn), self.act(turn))),
                _ => self.act(turn).await,
            }
        }
        Ok("That will do.".into())
    }
}
