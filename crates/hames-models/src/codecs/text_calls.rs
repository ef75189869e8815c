//! Reads calls that a model printed as text, for servers that do not parse them.

use hames_protocol::{Call, Reply, Stop};
use serde_json::Value;

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

/// Moves each `<tool_call>{"name": …, "arguments": …}</tool_call>` from the reply's text to its calls.
/// One in a code fence or a code span is an example, and stays.
pub fn parse(reply: &mut Reply) {
    if !reply.calls.is_empty() || reply.stop != Stop::End || !reply.text.contains(OPEN) {
        return;
    }
    let (mut rest, mut words) = (reply.text.as_str(), String::new());
    while let Some(at) = rest.find(['`', '~', '<']) {
        let (before, from) = rest.split_at(at);
        words.push_str(before);
        if let Some((call, after)) = call_at(from) {
            reply.calls.push(call);
            rest = after;
            continue;
        }
        let first = from.as_bytes()[0];
        let mark = &from[..from.bytes().take_while(|byte| *byte == first).count()];
        let end = match first == b'`' || mark.starts_with("~~~") {
            true => from[mark.len()..].find(mark).map_or(from.len(), |inside| inside + 2 * mark.len()),
            false => 1,
        };
        words.push_str(&from[..end]);
        rest = &from[end..];
    }
    if !reply.calls.is_empty() {
        reply.text = (words + rest).trim().into();
    }
}

/// The call that `text` starts with, and what follows it.
fn call_at(text: &str) -> Option<(Call, &str)> {
    let inside = text.strip_prefix(OPEN)?;
    let mut values = serde_json::Deserializer::from_str(inside).into_iter::<Value>();
    let call = values.next()?.ok()?;
    let after = inside[values.byte_offset()..].trim_start().strip_prefix(CLOSE)?;
    let arguments = match &call["arguments"] {
        Value::String(text) => text.clone(),
        Value::Null => "{}".into(),
        object => object.to_string(),
    };
    Some((Call { name: call["name"].as_str()?.into(), arguments, ..Call::default() }, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> (String, Vec<String>) {
        let mut reply = Reply { text: text.into(), ..Reply::default() };
        parse(&mut reply);
        (reply.text, reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect())
    }

    #[test]
    fn a_printed_call_is_parsed_and_an_example_is_not() {
        let call = r#"<tool_call>{"name": "write", "arguments": {"c": "`</tool_call>"}}</tool_call>"#;
        let made = r#"write {"c":"`</tool_call>"}"#;
        assert_eq!(
            parsed(&format!("I use `x` <b>: {call}\n{call}")),
            ("I use `x` <b>:".into(), vec![made.into(); 2])
        );
        let plain = r#"<tool_call>{"name": "shell"}</tool_call>"#;
        for example in [
            format!("```\n{plain}\n```"),
            format!("````\n```\n{plain}\n````"),
            format!("~~~\n{plain}\n~~~"),
            format!("like `{plain}`"),
            format!("```\n{plain}"),
            plain.replace("}<", "<"),
        ] {
            assert_eq!(parsed(&example), (example.clone(), vec![]));
        }
    }
}
