//! The coding agent with another `edit`. Set `HAMES_MODEL` and its key, install hames, then:
//! `cargo run --example line_hash -- "your task"`.

mod edit;

use hames::{Agent, Host};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let task = std::env::args().nth(1).ok_or("give a task")?;
    let path = std::env::vars().find(|(name, _)| name == "PATH").unwrap_or_default().1;
    let binary = std::env::split_paths(&path).map(|folder| folder.join("hames")).find(|file| file.is_file());
    let session = Agent::new(Host::new(
        std::env::temp_dir().join("hames-line-hash"),
        binary.ok_or("hames is not on the PATH")?,
    ))
    .setup(|setup| (setup.profile, setup.env) = (Some("coding".into()), std::env::vars().collect()))
    // It has the built-in tool's name, and so takes the row `tool.edit`.
    .tool(edit::LineHashEdit)
    .start()
    .await?;
    let ended = session.run(&task).await?;
    println!("{}", ended.error.unwrap_or(ended.answer));
    Ok(session.close().await?)
}
