//! A server's prompts, as slash commands.

use hames_protocol::methods::CommandListing;
use serde_json::{Map, Value, json};

use super::server::Server;
use super::tool::{items, texts};

fn parameters(prompt: &Value) -> impl Iterator<Item = (&str, bool)> {
    items(&prompt["arguments"])
        .iter()
        .filter_map(|one| Some((one["name"].as_str()?, one["required"] == true)))
}

fn hint(prompt: &Value) -> String {
    let shown =
        |(name, is_required): (&str, bool)| if is_required { name.into() } else { format!("[{name}]") };
    Vec::<String>::from_iter(parameters(prompt).map(shown)).join(" ")
}

pub fn listing((name, prompt): &(String, Value)) -> CommandListing {
    let description = prompt["description"].as_str().and_then(|text| text.lines().next()).unwrap_or_default();
    CommandListing::new(name.clone(), description.into()).hint(hint(prompt))
}

/// `NAME=VALUE` names its parameter. Other words fill the rest in order, and the last takes all that are left.
fn arguments(prompt: &Value, typed: &str) -> Result<Map<String, Value>, String> {
    let words = shlex::split(&typed.replace('#', "\0")).filter(|_| typed.contains('"'));
    let words = words.unwrap_or_else(|| typed.split_whitespace().map(String::from).collect());
    let (mut given, mut loose) = (Map::new(), Vec::new());
    for word in words.iter().map(|word| word.replace('\0', "#")) {
        match word.split_once('=').filter(|(key, _)| parameters(prompt).any(|(name, _)| name == *key)) {
            Some((name, value)) => drop(given.insert(name.into(), value.into())),
            None => loose.push(word),
        }
    }
    let open: Vec<_> = parameters(prompt).filter(|(name, _)| !given.contains_key(*name)).collect();
    for (at, (name, is_required)) in open.iter().enumerate() {
        let end = if at + 1 == open.len() { loose.len() } else { at + 1 };
        match loose.get(at..end).filter(|words| !words.is_empty()) {
            Some(words) => drop(given.insert((*name).into(), words.join(" ").into())),
            None if *is_required => {
                return Err(format!("`{name}` is missing; this prompt takes {}", hint(prompt)));
            }
            None => {}
        }
    }
    Ok(given)
}

pub async fn expand(server: &Server, prompt: &Value, typed: &str) -> Result<String, String> {
    let params = json!({"name": prompt["name"], "arguments": arguments(prompt, typed)?});
    let result = server.request("prompts/get", params, true, None).await.map_err(|error| error.message)?;
    let text = texts(items(&result["messages"]).iter().map(|message| &message["content"]));
    // Words that no parameter takes are still the person's.
    Ok(if parameters(prompt).next().is_none() && !typed.is_empty() {
        format!("{text}\n\n{typed}")
    } else {
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_fill_the_parameters() {
        let prompt = json!({"arguments": [{"name": "city", "required": true}, {"name": "note"}]});
        let read = |typed| arguments(&prompt, typed).map(Value::from);
        assert_eq!(read("Rome it's #1 a=b"), Ok(json!({"city": "Rome", "note": "it's #1 a=b"})));
        assert_eq!(read(r#"note=#2 "New York""#), Ok(json!({"note": "#2", "city": "New York"})));
        assert_eq!(read(""), Err("`city` is missing; this prompt takes city [note]".into()));
    }
}
