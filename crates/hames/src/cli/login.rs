//! `hames login`.

use std::io::{self, ErrorKind, IsTerminal, Read};

use hames_models::KeyFiles;
use hames_protocol::methods::{LoginParams, ProvidersParams};

use super::args::{AgentArgs, LoginArgs};
use super::output::progress;
use super::{Failure, host};

const MAX_KEY_BYTES: u64 = 16 << 10;

pub async fn run(LoginArgs { provider, remove, config }: &LoginArgs) -> Result<(), Failure> {
    let setup = host::setup(config, &AgentArgs::default())?;
    let client = host::client(&setup)?;
    let known = client.call(ProvidersParams { setup: setup.clone() }).await?;
    let Some(listed) = known.iter().find(|listed| listed.name.eq_ignore_ascii_case(provider)) else {
        let names: Vec<_> = known.iter().map(|listed| listed.name.as_str()).collect();
        return Err(Failure::usage(format!(
            "there is no provider `{provider}`; there are {}",
            names.join(", ")
        )));
    };
    let (files, provider) = (KeyFiles::new(&host::host(&setup)?.data_folder), &listed.name);
    let path = files.path(provider);
    let failed = |error: io::Error| Failure::failed(format!("cannot change {}: {error}", path.display()));
    if *remove {
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                progress(&format!("no key is kept for {provider}"))
            }
            removed => {
                removed.map(|()| progress(&format!("deleted the key for {provider}"))).map_err(failed)?
            }
        }
        return Ok(());
    }
    let key = read_key(provider).map_err(|error| Failure::usage(format!("cannot read the key: {error}")))?;
    client.call(LoginParams { provider: provider.clone(), key, setup: setup.clone() }).await?;
    progress(&format!("kept the key in {}; `hames doctor --model {provider}/NAME` tries it", path.display()));
    if listed.has_key && setup.env.contains_key(&listed.key_source) {
        progress(&format!("{} is set, and is used instead for as long as it is", listed.key_source));
    }
    Ok(())
}

fn read_key(provider: &str) -> io::Result<String> {
    if io::stdin().is_terminal() {
        return rpassword::prompt_password(format!("API key for {provider} (it is not shown): "));
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_KEY_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
