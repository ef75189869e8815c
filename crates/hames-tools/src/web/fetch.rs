//! `web_fetch`.

use async_trait::async_trait;
use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use hames_kernel::parts::{Fetched, ToolError, TypedTool};
use hames_kernel::{CallContext, shorten};
use hames_protocol::Effects;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{MAX_BODY_BYTES, checked, get, markdown, untrusted};
use crate::{Output, said};

const MAX_REDIRECTS: usize = 10;
const MAX_ERROR_BYTES: usize = 1_000;
/// How far into a body its kind and charset are looked for.
const SNIFFED: usize = 2_048;
const ACCEPT: &str = "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5";

/// Reads a web page.
pub struct WebFetch;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    url: String,
}

impl Args {
    fn address(&self) -> Result<Url, String> {
        let text = self.url.trim();
        let url =
            if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
        checked(url).map_err(|why| {
            format!("This cannot be fetched: {why}. Give a `url` such as https://example.com/page.")
        })
    }
}

#[async_trait]
impl TypedTool for WebFetch {
    type Args = Args;
    const NAME: &'static str = "web_fetch";
    const DESCRIPTION: &'static str = include_str!("fetch.md");

    async fn effects(&self, args: &Args, _: &CallContext) -> Result<Effects, ToolError> {
        Ok(super::effects(&args.address()?))
    }

    async fn run(&self, args: Args, call: &CallContext) -> Output {
        let mut url = args.address()?;
        for _ in 0..=MAX_REDIRECTS {
            let fetched = get(&url, &[("accept", ACCEPT)], call).await?;
            let Some(next) = fetched.headers.get("location").filter(|_| (300..400).contains(&fetched.status))
            else {
                return present(url, fetched, call).await;
            };
            url = checked(url.join(next))
                .map_err(|why| format!("The redirect from {url} is not followed: {why}."))?;
        }
        Err(ToolError::new(format!(
            "The address redirects more than {MAX_REDIRECTS} times, so it was given up."
        )))
    }
}

async fn present(url: Url, Fetched { status, headers, body, cut }: Fetched, call: &CallContext) -> Output {
    let header = |name: &str| headers.get(name).map(|value| value.to_lowercase()).unwrap_or_default();
    let (content_type, is_ok) = (header("content-type"), (200..300).contains(&status));
    let kind = content_type.split(';').next().unwrap_or_default().trim();
    if is_ok && !cut && matches!(kind, "image/png" | "image/jpeg" | "image/gif" | "image/webp") {
        return Ok(vec![call.image(url.as_str(), body).await?]);
    }
    let start = &body[..body.len().min(SNIFFED)];
    let is_binary = start.starts_with(b"%PDF-")
        || !matches!(&*header("content-encoding"), "" | "identity")
        || (start.contains(&0) && encoding(&content_type, &body).is_ascii_compatible());
    if is_binary {
        return Err(ToolError::new(format!(
            "{url} answered {status}, and not with text. To save it as a file, use curl in the shell."
        )));
    }
    let is_html = kind.contains("html") || (kind.is_empty() && start.trim_ascii_start().starts_with(b"<"));
    let (text, base) = (encoding(&content_type, &body).decode(&body).0.into_owned(), url.clone());
    let convert = move || if is_html { markdown::convert(&text, &base) } else { text };
    let text =
        call.secrets().mask(tokio::task::spawn_blocking(convert).await.map_err(|panic| panic.to_string())?);
    if !is_ok {
        return Err(ToolError::new(format!(
            "The server answered {status}.\n{}",
            untrusted(url.as_str(), &shorten(&text, MAX_ERROR_BYTES))
        )));
    }
    if text.trim().is_empty() {
        return said(format!("{url} has no text. It may need a browser to run its scripts."));
    }
    let shown = &text[..text.floor_char_boundary(call.output_limit())];
    let mut result = untrusted(url.as_str(), shown);
    if shown.len() < text.len() {
        let place = call.env().spill(untrusted(url.as_str(), &text).into_bytes()).await;
        let place = place
            .map(|path| format!(" All of it is in {}; use read or grep.", path.display()))
            .unwrap_or_default();
        result += &format!("\n[These are the first {} of {} bytes.{place}]", shown.len(), text.len());
    }
    if cut {
        result += &format!("\n[Only the first {} MB were downloaded.]", MAX_BODY_BYTES >> 20);
    }
    said(result)
}

/// By a byte order mark, the header, a declaration near the start, or else the bytes themselves.
fn encoding(content_type: &str, body: &[u8]) -> &'static Encoding {
    let named = |text: &str, key: &str| {
        text.split(key).skip(1).find_map(|rest| {
            let label = rest.trim_start().strip_prefix('=')?.trim_start_matches([' ', '"', '\'']);
            Encoding::for_label(label.split(['"', '\'', ';', ' ', '>', '/']).next()?.as_bytes())
        })
    };
    let start = String::from_utf8_lossy(&body[..body.len().min(SNIFFED)]).to_lowercase();
    let declared = start.split('<').skip(1).find_map(|tag| match tag {
        _ if tag.starts_with("meta") => named(tag, "charset"),
        _ if tag.starts_with("?xml") => named(tag, "encoding"),
        _ => None,
    });
    // A body that was cut may end inside a character.
    let is_utf8 = || std::str::from_utf8(body).map_or_else(|error| error.error_len().is_none(), |_| true);
    let known = Encoding::for_bom(body).map(|(encoding, _)| encoding).or(named(content_type, "charset"));
    known
        .or(declared.map(Encoding::output_encoding))
        .unwrap_or_else(|| if is_utf8() { UTF_8 } else { WINDOWS_1252 })
}
