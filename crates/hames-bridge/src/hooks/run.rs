//! Runs one hook's handler.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use hames_kernel::parts::{Launcher, Process, Program};
use hames_protocol::claude::PROJECT_VARIABLES;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::answer::{self, Answer, Output};
use super::definition::{Handler, Hook};
use super::scripts;
use crate::mcp;

const MAX_OUTPUT: u64 = 1 << 20;

/// Posts JSON to an address with these headers, and returns the body of a successful answer.
pub type Post = Box<
    dyn Fn(String, BTreeMap<String, String>, Vec<u8>) -> BoxFuture<'static, Result<Vec<u8>, String>>
        + Send
        + Sync,
>;

/// What handlers are run with.
pub struct Runner {
    /// Starts commands outside the sandbox. If that is forbidden, so is every other handler.
    pub launcher: Result<Arc<dyn Launcher>, String>,
    /// The shell for commands.
    pub shell: String,
    /// For addresses.
    pub post: Post,
    /// What their headers may name.
    pub variables: BTreeMap<String, String>,
    /// For MCP tools.
    pub mcp: mcp::Handle,
}

impl Runner {
    pub(super) async fn run(&self, hook: &Hook, input: &Value) -> Result<Answer, String> {
        let (handler, launcher) = (hook.handler.as_ref()?, self.launcher.as_ref()?);
        let now = scripts::of(handler, &hook.source);
        let (before, after) = (hook.scripts.iter(), now.iter());
        if let Some(script) =
            before.chain(after).find(|one| !(now.contains(one) && hook.scripts.contains(one)))
        {
            return Err(format!(
                "{} has changed since the session began; read it with `hames trust`, then resume the session",
                script.path.display()
            ));
        }
        let output = tokio::time::timeout(hook.timeout, self.output(hook, handler, &**launcher, input)).await;
        let output = output.map_err(|_| format!("it did not answer within {:?}", hook.timeout))??;
        answer::read(hook.event.ok_or("it has no event")?, &output)
    }

    async fn output(
        &self,
        hook: &Hook,
        handler: &Handler,
        launcher: &dyn Launcher,
        input: &Value,
    ) -> Result<Output, String> {
        let said = match handler {
            Handler::Command { command, args } => {
                let base = hook.source.base.to_string_lossy();
                let mut variables = hook.source.variables.clone();
                variables.extend(PROJECT_VARIABLES.map(|name| (name.into(), base.to_string())));
                let filled =
                    |word| fill(word, |name| Some(variables.iter().find(|(own, _)| own == name)?.1.clone()));
                let command = match args {
                    Some(args) => [command].into_iter().chain(args).map(|word| filled(word)).collect(),
                    None => vec![self.shell.clone(), "-c".into(), command.clone()],
                };
                let program = Program {
                    command,
                    folder: hook.source.folder.clone(),
                    // Hooks append to this file without looking, and would fail before they say anything.
                    variables: variables
                        .into_iter()
                        .chain([("CLAUDE_ENV_FILE".into(), "/dev/null".into())])
                        .collect(),
                    input: Some(format!("{input}\n").into()),
                };
                return finish(launcher.launch(program).await.map_err(|error| error.to_string())?).await;
            }
            Handler::Http { url, headers, variables } => {
                let value = |name: &str| {
                    let is_allowed = variables.iter().any(|allowed| allowed == name);
                    Some(self.variables.get(name).filter(|_| is_allowed).cloned().unwrap_or_default())
                };
                let headers = headers.iter().map(|(name, text)| (name.clone(), fill(text, value))).collect();
                String::from_utf8_lossy(&(self.post)(url.clone(), headers, input.to_string().into()).await?)
                    .into()
            }
            Handler::McpTool { server, tool, input: template } => {
                let arguments =
                    if template.is_null() { serde_json::json!({}) } else { arguments(template, input) };
                self.mcp.call(server, tool, arguments).await?
            }
        };
        Ok(Output { said, ..Output::default() })
    }
}

async fn finish(Process { input: _held, mut output, ended }: Process) -> Result<Output, String> {
    let mut said = Vec::new();
    (&mut output).take(MAX_OUTPUT + 1).read_to_end(&mut said).await.map_err(|error| error.to_string())?;
    if said.len() as u64 > MAX_OUTPUT {
        return Err("it printed more than 1 MB".into());
    }
    let ended = ended.await;
    let code = ended.code.ok_or("it was killed")?;
    Ok(Output { code, said: String::from_utf8_lossy(&said).into_owned(), errors: ended.errors })
}

/// Replaces each `${name}` and `$name` that has a value. What is put in is not looked at again.
fn fill(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut pieces = text.split('$');
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| {
        let bare = piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let (name, rest) =
            piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or(piece.split_at(bare));
        match Some(name).filter(|name| !name.is_empty()).and_then(&value) {
            Some(value) => format!("{done}{value}{rest}"),
            None => format!("{done}${piece}"),
        }
    })
}

/// A tool's arguments, in which `${tool_input.file_path}` stands for that field of the hook's input.
fn arguments(template: &Value, input: &Value) -> Value {
    let field = |path: &str| {
        let found = input.pointer(&format!("/{}", path.replace('.', "/")));
        let text = found.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        text.or(path.contains('.').then(String::new))
    };
    match template {
        Value::String(text) => fill(text, field).into(),
        Value::Array(items) => items.iter().map(|item| arguments(item, input)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), arguments(value, input))).collect()
        }
        other => other.clone(),
    }
}
