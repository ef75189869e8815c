//! `hames identity`.

use clap::{Args, Subcommand};
use hames_store::identity;

use super::args::{AgentArgs, ConfigArgs};
use super::output::{print, progress};
use super::{Failure, host};

#[derive(Args)]
pub struct IdentityArgs {
    #[command(subcommand)]
    command: Option<IdentityCommand>,
    #[command(flatten)]
    config: ConfigArgs,
}

#[derive(Subcommand)]
enum IdentityCommand {
    /// Sign with a new key from now on. The old public key stays in the JWKS
    Rotate,
    /// Print a new private key for HAMES_IDENTITY_KEY, and keep nothing
    New,
    /// Print a JWT for a new agent with the configured grant, good for five minutes
    Token {
        /// Who it is for, such as a gateway's address
        audience: String,
    },
}

pub fn run(IdentityArgs { command, config }: IdentityArgs) -> Result<(), Failure> {
    let setup = host::setup(&config, &AgentArgs::default())?;
    let runtime = host::runtime(&setup)?;
    match command {
        None => print(&format!("{:#}", runtime.identity(&setup)?.jwks())),
        Some(IdentityCommand::New) => print(&identity::new_secret().map_err(Failure::failed)?),
        Some(IdentityCommand::Token { audience }) => print(&runtime.agent(&setup)?.token(&audience, 300)),
        Some(IdentityCommand::Rotate) if setup.env.contains_key("HAMES_IDENTITY_KEY") => Err(Failure::usage(
            "the key is in HAMES_IDENTITY_KEY; put the output of `hames identity new` there",
        )),
        Some(IdentityCommand::Rotate) => {
            runtime
                .identity(&setup)?
                .rotate()
                .map_err(|error| Failure::failed(format!("cannot keep the new key: {error}")))?;
            progress("hames signs with a new key; give the output of `hames identity` to whoever verifies");
            Ok(())
        }
    }
}
