//! The protocol as JSON Schema and OpenAPI, made from its types.

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::methods::{self, Ask, ToolResult, VERSION, Verdict};
use crate::{Notification, Payload, RpcError};

fn describe(definitions_path: &'static str) -> (Value, Map<String, Value>) {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = definitions_path.into();
    let mut generator = settings.into_generator();
    let table = json!({
        "methods": methods::schemas(&mut generator),
        "events": Payload::schemas(&mut generator),
        "notification": generator.subschema_for::<Notification>(),
        "request": generator.subschema_for::<Ask>(),
        "answers": {
            "tool/call": generator.subschema_for::<ToolResult>(),
            "approval/request": generator.subschema_for::<Verdict>(),
        },
        "error": generator.subschema_for::<RpcError>(),
    });
    (table, generator.take_definitions(true))
}

/// Every type under `$defs`, and under `x-hames` which method, event or request takes which.
pub fn json_schema() -> Value {
    let (table, definitions) = describe("/$defs");
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": format!("The hames protocol, version {VERSION}"),
        "x-hames": table,
        "$defs": definitions,
    })
}

/// The HTTP transport, as OpenAPI 3.1.
pub fn openapi() -> Value {
    let (table, definitions) = describe("/components/schemas");
    let body = |schema: &Value| json!({"application/json": {"schema": schema}});
    let responses = |content: Value| {
        json!({
            "200": {"description": "The result", "content": content},
            "default": {"description": "What failed, why, and what to do", "content": body(&table["error"])},
        })
    };
    let parameter = |name: &str, place: &str, kind: &str| json!({"name": name, "in": place, "required": place == "path", "schema": {"type": kind}});
    let mut paths = Map::new();
    for (name, method) in table["methods"].as_object().into_iter().flatten() {
        let own =
            method["params"]["$ref"].as_str().and_then(|path| definitions.get(path.rsplit('/').next()?));
        let post = json!({
            "operationId": name.replace('/', "_"),
            "description": own.map(|own| &own["description"]),
            "parameters": [parameter("Hames-Connection", "header", "string")],
            "requestBody": {"required": true, "content": body(&method["params"])},
            "responses": responses(body(&method["result"])),
        });
        paths.insert(format!("/v1/{name}"), json!({"post": post}));
    }
    let stream = || json!({"text/event-stream": {"schema": {"type": "string"}}});
    let routes = [
        (
            "/health",
            "health",
            "Whether the server is up.",
            vec![],
            json!({"text/plain": {"schema": {"type": "string"}}}),
        ),
        (
            "/v1/sessions",
            "sessions",
            "The latest sessions.",
            vec![],
            body(&table["methods"]["session/list"]["result"]),
        ),
        (
            "/v1/sessions/{session}/events",
            "events",
            "A session's notifications. An event's id is its `seq`.",
            vec![
                parameter("session", "path", "string"),
                parameter("after", "query", "integer"),
                parameter("Last-Event-ID", "header", "integer"),
            ],
            stream(),
        ),
        (
            "/v1/connection",
            "connection",
            "A connection's notifications and requests. The response's `Hames-Connection` header names it.",
            vec![],
            stream(),
        ),
    ];
    for (path, id, description, parameters, content) in routes {
        let mut get = json!({"operationId": id, "description": description, "parameters": parameters, "responses": responses(content)});
        if id == "health" {
            get["security"] = json!([]);
        }
        paths.insert(path.into(), json!({"get": get}));
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "hames", "version": VERSION.to_string()},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}, "schemas": definitions},
    })
}
