//! Starts programs with streams of their own. Each is under a helper, so none outlives hames.

use std::path::PathBuf;

use hames_kernel::parts::{Ended, EnvError, Launcher, Process, Program};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Variables;
use crate::client::{Start, Started, directly, unstartable};
use crate::wire::{self, Hello};

const KEPT_ERRORS: usize = 32 << 10;

/// Runs programs on this machine, outside any sandbox.
pub struct Outside(Start);

impl Outside {
    /// `binary` is hames, and `variables` are what the programs get.
    pub fn new(binary: PathBuf, variables: Variables) -> Self {
        Self(directly(vec![binary.into()], variables))
    }
}

#[async_trait::async_trait]
impl Launcher for Outside {
    async fn launch(&self, program: Program) -> Result<Process, EnvError> {
        launch(&self.0, Hello::default(), program).await
    }
}

pub(crate) async fn launch(start: &Start, hello: Hello, program: Program) -> Result<Process, EnvError> {
    let Started { mut input, mut output, mut errors, child } = start().map_err(unstartable)?;
    let ended = tokio::spawn(async move {
        let (mut said, mut buffer) = (Vec::new(), vec![0; 4096]);
        while let Ok(count @ 1..) = errors.read(&mut buffer).await {
            said.extend(&buffer[..count]);
            said.drain(..said.len().saturating_sub(KEPT_ERRORS));
        }
        let code = if let Some(mut child) = child {
            child.wait().await.ok().and_then(|status| status.code())
        } else {
            None
        };
        Ended { code, errors: String::from_utf8_lossy(&said).into_owned() }
    });
    let ended = Box::pin(async { ended.await.unwrap_or_default() });
    let hello = Hello {
        token: uuid::Uuid::new_v4().simple().to_string(),
        program: Some(program),
        registry: None,
        ..hello
    };
    let mut ready = wire::framed(&wire::READY);
    if input.write_all(&wire::framed(&(wire::VERSION, hello))).await.is_err()
        || output.read_exact(&mut ready).await.is_err()
    {
        drop((input, output));
        return Err(unstartable(ended.await.errors.trim()));
    }
    Ok(Process { input, output, ended })
}
