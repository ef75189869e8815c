//! The tool `lsp`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use async_trait::async_trait;
use hames_kernel::parts::{ToolError, TypedTool};
use hames_kernel::{CallContext, shorten};
use hames_protocol::{CallStatus, Effects};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{LanguageServers, server};
use crate::{Output, paths, said};

const MAX_PLACES: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Find {
    Definition,
    References,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LookupArgs {
    find: Find,
    /// A file that has the symbol
    path: String,
    symbol: String,
    /// Its line there; else the first
    line: Option<usize>,
}

/// Where the whole word `symbol` stands, in the protocol's UTF-16 columns. For `a.b` or `a::b`, where `b` does.
fn position(text: &str, symbol: &str, wanted: Option<usize>) -> Option<Value> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let symbol = symbol.rsplit(|letter| !is_word(letter)).find(|word| !word.is_empty())?;
    text.lines().enumerate().filter(|(number, _)| wanted.is_none_or(|wanted| wanted == number + 1)).find_map(
        |(number, line)| {
            let (at, _) = line.match_indices(symbol).find(|(at, _)| {
                !line[..*at].ends_with(is_word) && !line[at + symbol.len()..].starts_with(is_word)
            })?;
            Some(json!({"line": number, "character": line[..at].encode_utf16().count()}))
        },
    )
}

#[async_trait]
impl TypedTool for LanguageServers {
    type Args = LookupArgs;
    const NAME: &'static str = "lsp";
    const DESCRIPTION: &'static str = include_str!("../descriptions/lsp.md");

    async fn effects(&self, args: &LookupArgs, call: &CallContext) -> Result<Effects, ToolError> {
        let mut effects = paths::reading(call, &args.path).await?;
        effects.reads.push(self.project.clone());
        Ok(effects)
    }

    async fn run(&self, LookupArgs { find, path, symbol, line }: LookupArgs, call: &CallContext) -> Output {
        let file = paths::resolve(call, &path).await?.path;
        let bytes = paths::file_bytes(call, &file).await?;
        let position = position(&encoding_rs::UTF_8.decode(&bytes).0, &symbol, line).ok_or_else(|| {
            format!(
                "`{symbol}` is not {} {path}. Give a file and line that have it.",
                line.map_or("in".into(), |line| format!("on line {line} of"))
            )
        })?;
        let server =
            self.server_for(&file).ok_or_else(|| format!("No language server handles {path}. Use grep."))?;
        let method =
            if find == Find::Definition { "textDocument/definition" } else { "textDocument/references" };
        let params = json!({"textDocument": {"uri": server::uri(&file)}, "position": position, "context": {"includeDeclaration": true}});
        let asked = async {
            let _a_silent_server_is_asked_anyway =
                timeout(TIME_LIMIT / 4, self.show(&[file], false, call).await.wait()).await;
            server.request(method, params).await
        };
        let answer = tokio::select! {
            answer = timeout(TIME_LIMIT, asked) => answer.unwrap_or(Err("it gave no answer in time".into())),
            () = call.cancelled() => return Err(ToolError::new("Stopped.").status(CallStatus::Cancelled)),
        };
        let places = match answer
            .map_err(|why| format!("The language server {} failed: {why}. Use grep.", server.name))?
        {
            Value::Array(places) => places,
            place => vec![place],
        };
        let places: BTreeSet<_> = places
            .iter()
            .filter_map(|place| {
                Some((server::path_of(&place["uri"])?, place["range"]["start"]["line"].as_u64()? as usize))
            })
            .collect();
        let (mut texts, mut lines) = (HashMap::new(), Vec::new());
        for (path, number) in places.iter().take(MAX_PLACES) {
            // Only the project was declared as read.
            if path.starts_with(&self.project) && !texts.contains_key(path) {
                texts.insert(path, server::text_of(&**call.env(), path).await.unwrap_or_default());
            }
            let text = texts.get(path).and_then(|text| text.lines().nth(*number)).unwrap_or_default();
            lines.push(format!(
                "{}:{}: {}",
                paths::shown(call, path),
                number.saturating_add(1),
                shorten(&call.secrets().mask(text.trim()), 200)
            ));
        }
        lines.extend((places.len() > MAX_PLACES).then(|| format!("and {} more", places.len() - MAX_PLACES)));
        said(if lines.is_empty() {
            "Nothing was found. The server may still be indexing; grep also finds it.".into()
        } else {
            lines.join("\n")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_found_as_a_whole_word_in_utf_16_columns() {
        let text = "totals = 1\r\n'😀' + a.total\ntotal()";
        assert_eq!(position(text, "a.total()", None), Some(json!({"line": 1, "character": 9})));
        assert_eq!(position(text, "total", Some(3)), Some(json!({"line": 2, "character": 0})));
        assert_eq!([position(text, "total", Some(1)), position(text, "", None)], [None, None]);
    }
}
