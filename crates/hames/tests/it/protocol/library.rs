//! The Rust library's short way.

use hames::protocol::methods::HostEffects;
use hames::{Agent, Host};
use hames_testkit::Answer;
use serde_json::json;

use crate::harness::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    number: u32,
}

#[tokio::test]
async fn functions_are_tools_and_each_agent_has_its_own_store_and_key() {
    for (world, key) in [(World::new(), "first-key"), (World::new(), "second-key")] {
        let agent = || {
            Agent::new(Host::new(world.home.clone(), "no binary is needed".into()))
                .set("model", "scripted")
                .set("base_url", world.model.url())
                .setup(|setup| setup.api_key = Some(key.into()))
                .function("status", "Looks", HostEffects::ReadOnly, async |order: Order| {
                    Ok(format!("{} shipped", order.number))
                })
                .function("refund", "Pays", HostEffects::External, async |_: Order| Err("it ran".into()))
        };
        world.model.will([Answer::call("status", json!({"number": 7})).and("refund", json!({"number": 7}))]);
        let session = agent().start().await.unwrap();
        let id = session.id().clone();
        assert_eq!(session.run("where?").await.unwrap().answer, "done");
        session.close().await.unwrap();
        agent().resume(id).await.unwrap().run("again").await.unwrap();
        let request = world.model.last();
        assert_has(&request.results().concat(), &["7 shipped", "--allow 'tool(refund)'"]);
        assert_eq!(request.header("authorization"), Some(&*format!("Bearer {key}")));
    }
}

/// No signature says this, so the snapshot of the API would not show its loss.
const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Agent, hames::Session, hames::Runtime, hames::Part, hames::Turn, hames::CallContext)>(
    );
};
