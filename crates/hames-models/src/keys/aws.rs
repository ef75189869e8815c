//! Makes a short-term Bedrock API key, which is a presigned request, from AWS credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use hames_protocol::Hash;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;
use serde::Deserialize;

use super::command;
use crate::Variables;
use crate::providers::variable;

const HOST: &str = "bedrock.amazonaws.com";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credentials {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
}

pub async fn token(variables: &Variables) -> Result<String, String> {
    let get = |name: &str| variable(variables, name).map(String::from);
    let region = get("AWS_REGION").or_else(|| get("AWS_DEFAULT_REGION")).ok_or("AWS_REGION is not set")?;
    let credentials = match get("AWS_ACCESS_KEY_ID").zip(get("AWS_SECRET_ACCESS_KEY")) {
        Some((access_key_id, secret_access_key)) => {
            Credentials { access_key_id, secret_access_key, session_token: get("AWS_SESSION_TOKEN") }
        }
        // Its own tool knows profiles, single sign-on and roles, and renews them.
        None => serde_json::from_str(
            &command::run("aws configure export-credentials --format process", variables).await?,
        )
        .map_err(|_| "`aws configure export-credentials` printed no credentials")?,
    };
    Ok(presign(&credentials, &region, &jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string()))
}

/// Signature Version 4, in the query.
fn presign(credentials: &Credentials, region: &str, time: &str) -> String {
    let scope = [&time[..8], region, "bedrock", "aws4_request"];
    let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let session =
        credentials.session_token.as_deref().map(|token| format!("&X-Amz-Security-Token={}", encode(token)));
    let (session, signed) = (session.unwrap_or_default(), "&X-Amz-SignedHeaders=host");
    let query = format!(
        "Action=CallWithBearerToken&X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}&X-Amz-Date={time}&X-Amz-Expires=3600",
        encode(&format!("{}/{}", credentials.access_key_id, scope.join("/")))
    );
    let request =
        Hash::of(format!("POST\n/\n{query}{session}{signed}\nhost:{HOST}\n\nhost\n{}", Hash::of("")));
    let statement = format!("AWS4-HMAC-SHA256\n{time}\n{}\n{request}", scope.join("/"));
    let sign = |key: Vec<u8>, text: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
    };
    let signature = scope
        .into_iter()
        .chain([&*statement])
        .fold(format!("AWS4{}", credentials.secret_access_key).into_bytes(), sign);
    let url =
        format!("{HOST}/?{query}{signed}{session}&X-Amz-Signature={}&Version=1", hex::encode(signature));
    format!("bedrock-api-key-{}", BASE64_STANDARD.encode(url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_the_one_that_the_generator_of_aws_makes() {
        let credentials = Credentials {
            access_key_id: "AKIDEXAMPLE".into(),
            secret_access_key: "secret/+key".into(),
            session_token: Some("to/ken+=".into()),
        };
        let key = presign(&credentials, "us-east-1", "20260102T030405Z");
        assert_eq!(
            String::from_utf8(BASE64_STANDARD.decode(key.strip_prefix("bedrock-api-key-").unwrap()).unwrap())
                .unwrap(),
            "bedrock.amazonaws.com/?Action=CallWithBearerToken&X-Amz-Algorithm=AWS4-HMAC-SHA256\
             &X-Amz-Credential=AKIDEXAMPLE%2F20260102%2Fus-east-1%2Fbedrock%2Faws4_request&X-Amz-Date=20260102T030405Z\
             &X-Amz-Expires=3600&X-Amz-SignedHeaders=host&X-Amz-Security-Token=to%2Fken%2B%3D\
             &X-Amz-Signature=5966a1634ffa4948c4a130f0b6960d9a34635b06f4bdf8823b296ad38b6d0c9f&Version=1"
        );
    }
}
