//! Elicitation: a server's form becomes one question for each field, which every interface can show.

use hames_kernel::{CallContext, shorten};
use serde_json::{Map, Value, json};

pub const METHOD: &str = "elicitation/create";
const MAX_FIELDS: usize = 50;
const MAX_TRIES: usize = 3;
const MAX_TEXT: usize = 4_000;

pub fn declined() -> Value {
    json!({"action": "decline"})
}

/// Asks the person, in a call of `tool`.
pub async fn fill(server: &str, params: &Value, (call, tool): (&CallContext, &str)) -> Option<Value> {
    let head = format!("The MCP server `{server}` asks: {}", shorten(text(&params["message"]), MAX_TEXT));
    if params["mode"] == "url" {
        let question =
            format!("{head}\nIf you trust it, open this page, and then agree: {}", text(&params["url"]));
        return call.ask(tool, &question).await.map(|_| json!({"action": "accept"}));
    }
    let (schema, mut content) = (&params["requestedSchema"], Map::new());
    let fields = schema["properties"].as_object().cloned().unwrap_or_default();
    if fields.is_empty() {
        call.ask(tool, &head).await?;
    }
    for (name, field) in Some(&fields).filter(|fields| fields.len() <= MAX_FIELDS)? {
        let is_required = items(&schema["required"]).iter().any(|required| required == name);
        let question = format!("{head}\n{}", shorten(&describe(name, field, is_required), MAX_TEXT));
        let mut read = Err(String::new());
        for _ in 0..MAX_TRIES {
            let Err(problem) = &read else { break };
            let answer = call.ask(tool, &format!("{problem}{question}")).await?;
            read = value(field, answer.trim(), is_required)
                .map_err(|wanted| format!("That must be {wanted}.\n"));
        }
        content.extend(read.ok()?.map(|value| (name.clone(), value)));
    }
    Some(json!({"action": "accept", "content": content}))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Each choice's value and title.
fn choices(field: &Value) -> Vec<(&Value, &str)> {
    let field = field.get("items").unwrap_or(field);
    let plain = items(&field["enum"]).iter().enumerate().map(|(at, value)| (value, &field["enumNames"][at]));
    let titled = items(&field["oneOf"]).iter().chain(items(&field["anyOf"]));
    let all = plain.chain(titled.map(|choice| (&choice["const"], &choice["title"])));
    all.map(|(value, title)| (value, title.as_str().unwrap_or(text(value)))).collect()
}

fn describe(name: &str, field: &Value, is_required: bool) -> String {
    let mut line = field["title"].as_str().unwrap_or(name).to_owned();
    line.extend(field["description"].as_str().map(|about| format!(": {about}")));
    line.extend((field["type"] == "array").then_some(" (any of these, with commas between them)"));
    match field.get("default") {
        Some(default) => line += &format!(" (by default {default})"),
        None => line.extend((!is_required).then_some(" (may be left empty)")),
    }
    line.extend((field["type"] == "boolean").then_some("\n- yes\n- no"));
    line.extend(choices(field).iter().map(|(_, title)| format!("\n- {title}")));
    line
}

/// What an answer comes to, or what it should have been.
fn value(field: &Value, answer: &str, is_required: bool) -> Result<Option<Value>, String> {
    if answer.is_empty() {
        let default = field.get("default").cloned();
        return if default.is_some() || !is_required { Ok(default) } else { Err("filled in".into()) };
    }
    let within = |amount: f64, least: &str, most: &str, unit: &str| match (
        field[least].as_f64(),
        field[most].as_f64(),
    ) {
        (Some(least), _) if amount < least => Err(format!("at least {least}{unit}")),
        (_, Some(most)) if amount > most => Err(format!("at most {most}{unit}")),
        _ => Ok(()),
    };
    let choices = choices(field);
    let chosen = |word: &str| {
        let exact = choices.iter().find(|(value, _)| **value == word);
        let found = exact.or_else(|| choices.iter().find(|(_, title)| title.eq_ignore_ascii_case(word)));
        found.map(|(value, _)| (*value).clone()).ok_or_else(|| "one of the choices".to_owned())
    };
    Ok(Some(match text(&field["type"]) {
        "array" => {
            let all: Vec<_> = answer.split(',').map(|word| chosen(word.trim())).collect::<Result<_, _>>()?;
            within(all.len() as f64, "minItems", "maxItems", " of them").map(|()| all)?.into()
        }
        _ if !choices.is_empty() => chosen(answer)?,
        "boolean" => match &*answer.to_lowercase() {
            "y" | "yes" | "true" => true.into(),
            "n" | "no" | "false" => false.into(),
            _ => return Err("yes or no".into()),
        },
        kind @ ("integer" | "number") => {
            let number = answer.parse::<serde_json::Number>().map_err(|_| "a number")?;
            if kind == "integer" && number.is_f64() {
                return Err("a whole number".into());
            }
            within(number.as_f64().unwrap_or_default(), "minimum", "maximum", "").map(|()| number)?.into()
        }
        _ => within(answer.chars().count() as f64, "minLength", "maxLength", " characters")
            .map(|()| answer)?
            .into(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_gets_its_fields_type_or_is_refused() {
        let titled = json!({"type": "string", "oneOf": [{"const": "r", "title": "Red"}]});
        let several = json!({"type": "array", "items": {"enum": ["a", "b"]}, "maxItems": 2});
        let age = json!({"type": "integer", "minimum": 1, "default": 30});
        for (field, answer, wanted) in [
            (&titled, "red", Ok(json!("r"))),
            (&titled, "blue", Err("one of the choices")),
            (&titled, "", Err("filled in")),
            (&several, "b, a", Ok(json!(["b", "a"]))),
            (&several, "a,b,a", Err("at most 2 of them")),
            (&age, "", Ok(json!(30))),
            (&age, "0", Err("at least 1")),
            (&age, "1.5", Err("a whole number")),
            (&json!({"type": "number"}), "NaN", Err("a number")),
            (&json!({"type": "boolean"}), "No", Ok(json!(false))),
        ] {
            assert_eq!(value(field, answer, true), wanted.map(Some).map_err(String::from), "{answer}");
        }
    }
}
