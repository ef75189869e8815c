//! Fills `{A|B=default}` with the first of those variables that is set. A default may hold more of them.

use crate::Variables;

/// A variable's value, unless it is blank.
pub fn variable<'a>(variables: &'a Variables, name: &str) -> Option<&'a str> {
    variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

pub fn expand(template: &str, variables: &Variables) -> Result<String, String> {
    let Some((before, rest)) = template.split_once('{') else { return Ok(template.into()) };
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    });
    let (inside, after) = rest.split_at(end.ok_or("a `{` is not closed")?);
    let (names, default) =
        inside.split_once('=').map_or((inside, None), |(names, default)| (names, Some(default)));
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let value = match (names.split('|').find_map(|name| variable(variables, name)), default) {
        // Such as JSON in a header.
        _ if !names.split('|').all(is_name) => format!("{{{inside}}}"),
        (Some(value), _) => value.into(),
        (_, Some(default)) => expand(default, variables)?,
        _ => return Err(format!("the variable {} is not set", names.replace('|', " or "))),
    };
    Ok(format!("{before}{value}{}", expand(&after[1..], variables)?))
}

/// An address as its vendor's tools would understand it.
pub fn address(template: &str, variables: &Variables) -> Result<String, String> {
    let mut url = expand(template, variables)?;
    if template.starts_with("{OLLAMA_HOST") && !url.contains("://") {
        let (host, path) = url.split_once('/').unwrap_or((&url, ""));
        let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
        url = format!("http://{host}{}/{path}", if has_port { "" } else { ":11434" });
    }
    let mended = [
        // A variable may end in a slash, or in the version that the template adds.
        ("//v1", "/v1"),
        ("//openai", "/openai"),
        ("//projects", "/projects"),
        ("/openai/v1/openai/v1", "/openai/v1"),
        ("/v1beta/v1beta", "/v1beta"),
        ("/v1/v1", "/v1"),
    ];
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let mut rest = mended.iter().fold(rest.to_owned(), |rest, (wrong, right)| rest.replace(wrong, right));
    // Vertex names only its regions in the host's first label.
    for (location, host) in
        [("global", "aiplatform."), ("us", "aiplatform.us.rep."), ("eu", "aiplatform.eu.rep.")]
    {
        if let Some(end) = rest.strip_prefix(&format!("{location}-aiplatform.")) {
            rest = format!("{host}{end}");
        }
    }
    Ok(format!("{scheme}{}", rest.trim_end_matches('/')))
}
