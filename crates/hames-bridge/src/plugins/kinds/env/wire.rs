//! An environment's requests, as the wrapped one carries them out.

use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_kernel::parts::*;
use hames_protocol::foreign::{field, invalid, optional};
use hames_protocol::{ErrorCode, RpcError};
use serde_json::{Value, json};

use crate::plugins::code;
use crate::plugins::remote::{answer, failed};

/// For a poll whose output a plugin is shown.
const OUTPUT_LIMIT: usize = 30_000;
const SEARCH_TIME: Duration = Duration::from_secs(20);

pub fn bytes(of: &Value) -> Result<Option<Vec<u8>>, RpcError> {
    optional::<String>(of, "base64")?.map(|text| BASE64_STANDARD.decode(text).map_err(invalid)).transpose()
}

fn refusal(error: EnvError) -> RpcError {
    match error {
        EnvError::Changed(path) => RpcError { code: code::CHANGED, message: path.display().to_string() },
        EnvError::NoFolder(_) => RpcError::new(ErrorCode::NotFound, error),
        EnvError::Lost(_) => RpcError::new(ErrorCode::Lost, error),
        _ => failed(error),
    }
}

pub async fn serve(env: &dyn Env, method: &str, params: &Value) -> Result<Value, RpcError> {
    let (path, job) = (|name| field::<PathBuf>(params, name), || field::<u32>(params, "job"));
    match method {
        "resolve" => answer(env.resolve(&path("path")?).await.map_err(refusal)?),
        "read" => Ok(match env.read(&path("path")?).await.map_err(refusal)? {
            Entry::Missing => Value::Null,
            Entry::File(bytes) => json!({"base64": BASE64_STANDARD.encode(bytes)}),
            Entry::Folder(names) => json!({"names": names}),
        }),
        "write" => {
            let change = |one: &Value| {
                Ok(Change::new(field(one, "path")?, optional(one, "expected")?, bytes(one)?)
                    .like(optional(one, "like")?))
            };
            let changes = field::<Vec<Value>>(params, "changes")?
                .iter()
                .map(change)
                .collect::<Result<_, RpcError>>()?;
            answer(env.write(changes).await.map_err(refusal)?)
        }
        "spawn" => {
            let (text, terminal) = (field(params, "command")?, params["terminal"] == true);
            answer(
                env.spawn(Command::new(text, path("folder")?, OUTPUT_LIMIT).terminal(terminal))
                    .await
                    .map_err(refusal)?,
            )
        }
        "poll" => {
            let Poll { output, exit, .. } =
                env.poll(job()?, Duration::from_millis(field(params, "wait_ms")?)).await.map_err(refusal)?;
            let (head, omitted, tail) = output.parts();
            let gap =
                if omitted > 0 { format!("\n[... {omitted} bytes omitted ...]\n") } else { String::new() };
            let (code, folder) = exit.map(|exit| (exit.code, exit.folder)).unzip();
            Ok(
                json!({"base64": BASE64_STANDARD.encode([head, gap.as_bytes(), tail].concat()), "exit": code, "folder": folder}),
            )
        }
        "kill" => answer(env.kill(job()?).await.map_err(refusal)?),
        "type_into" => {
            answer(env.type_into(job()?, bytes(params)?.unwrap_or_default()).await.map_err(refusal)?)
        }
        _ => {
            let (glob, pattern) = (optional(params, "glob")?, optional(params, "pattern")?);
            let (context, limit) = (field(params, "context")?, field(params, "limit")?);
            answer(
                env.search(Search {
                    root: path("root")?,
                    glob,
                    pattern,
                    context,
                    limit,
                    time_limit: SEARCH_TIME,
                })
                .await
                .map_err(refusal)?,
            )
        }
    }
}
