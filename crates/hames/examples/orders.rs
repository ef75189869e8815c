//! An agent with one tool. Set `HAMES_MODEL` and its key, then: `cargo run --example orders`.

use hames::protocol::methods::HostEffects;
use hames::{Agent, Host};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    number: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let status = async |order: Order| Ok(format!("Order {} has shipped.", order.number));
    let session = Agent::new(Host::new(std::env::temp_dir().join("hames-orders"), "hames".into()))
        .setup(|setup| setup.env = std::env::vars().collect())
        .function("status", "Looks up an order", HostEffects::ReadOnly, status)
        .start()
        .await?;
    let ended = session.run("Where is order 7?").await?;
    println!("{}", ended.error.unwrap_or(ended.answer));
    Ok(session.close().await?)
}
