//! The OpenAPI document: what the handlers say of themselves, and what is true of them all.

use serde_json::{Value, json};
use switchboard_operations::{IDEMPOTENCY_KEY, Paging, Period, PortalList};
use utoipa::OpenApi;

use super::problem::{PROBLEM_JSON, Problem};
use super::{PORTAL_PREFIX, TENANT_PREFIX};
use crate::PublicUrl;

/// What any route under `/v1` can answer. Only the portal's routes answer 429.
const PROBLEMS: [(&str, &str); 9] = [
    ("400", "A field or parameter is wrong or unknown."),
    ("401", "There is no token, or it is not known."),
    ("403", "The token's role or tenant does not allow this."),
    ("404", "There is no such thing, for this token or tenant."),
    ("408", "The body did not arrive in time."),
    ("409", "The request does not go with how things stand."),
    ("413", "The body is too large."),
    ("429", "The tenant has reached a limit of the portal. Try again later."),
    ("503", "The database is away, or the server is busy. Try again."),
];

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Switchboard",
        version = "1",
        description = "The private API of `switchboard admin`. Under `/v1/tenants/{tenant}`, \
            other tenants' things do not exist, and what is created is that tenant's."
    ),
    components(schemas(Problem, Period, PortalList))
)]
struct Start;

/// The document before any route is added.
pub(super) fn start() -> utoipa::openapi::OpenApi {
    Start::openapi()
}

/// The whole document, as JSON.
pub(super) fn finish(
    described: &utoipa::openapi::OpenApi,
    public_url: Option<&PublicUrl>,
) -> String {
    let mut document = json!(described);
    let components = document["components"].clone();
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            complete(path, method, operation);
            allow_no_body(operation, &components);
        }
    }
    let components = &mut document["components"];
    components["securitySchemes"] = json!({
        "token": { "type": "http", "scheme": "bearer" },
        "portal_session": { "type": "http", "scheme": "bearer" },
    });
    for (status, description) in PROBLEMS {
        let content =
            json!({ PROBLEM_JSON: { "schema": { "$ref": "#/components/schemas/Problem" } } });
        components["responses"][status] = json!({ "description": description, "content": content });
    }
    for (_, field) in
        components["schemas"]["Filter"]["properties"].as_object_mut().into_iter().flatten()
    {
        forbid_null(field);
    }
    if let Some(url) = public_url {
        document["servers"] = json!([{ "url": url.to_string() }]);
    }
    format!("{document:#}\n")
}

fn complete(path: &str, method: &str, operation: &mut Value) {
    for (_, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        response["description"] = "Done.".into();
    }
    if !path.starts_with("/v1/") {
        return;
    }
    let is_portals = path.starts_with(PORTAL_PREFIX);
    let credential = if is_portals { "portal_session" } else { "token" };
    operation["security"] = json!([{ credential: [] }]);
    for (status, _) in PROBLEMS.into_iter().filter(|(status, _)| is_portals || *status != "429") {
        operation["responses"][status] =
            json!({ "$ref": format!("#/components/responses/{status}") });
    }
    let mut parameters = operation["parameters"].as_array().cloned().unwrap_or_default();
    if path.starts_with(TENANT_PREFIX) {
        let name = operation["operationId"].as_str().unwrap_or_default();
        operation["operationId"] = format!("tenant_{name}").into();
        let schema = json!({ "type": "string", "minLength": 1, "maxLength": 255 });
        // The path has said which tenant it is.
        parameters.retain(|parameter| parameter["name"] != "tenant");
        parameters.insert(
            0,
            json!({ "name": "tenant", "in": "path", "required": true, "schema": schema }),
        );
    }
    if path.contains("{id}") {
        // A generated client cannot have two arguments of one name.
        parameters.retain(|parameter| parameter["name"] != "id" || parameter["in"] == "path");
    }
    // The ledger keeps no link's or session's secret, so a repeat could not be given the same one.
    let makes_a_secret = path.ends_with("/portal-links") || path.ends_with("/portal/session");
    if method == "post" && !makes_a_secret {
        parameters.push(json!({
            "name": IDEMPOTENCY_KEY, "in": "header", "required": false,
            "description": "For 24 hours, a repeat with this key and the same body does nothing more, \
                and gets the same result.",
            "schema": { "type": "string", "minLength": 1, "maxLength": 255, "pattern": "^[!-~]+$" },
        }));
    }
    for parameter in &mut parameters {
        forbid_null(&mut parameter["schema"]);
        if parameter["name"] == "limit" {
            parameter["schema"]["minimum"] = 1.into();
            parameter["schema"]["maximum"] = Paging::MAX_LIMIT.into();
        }
    }
    operation["parameters"] = parameters.into();
}

/// No body is read as an empty object, so one that has no required field can be left out.
fn allow_no_body(operation: &mut Value, components: &Value) {
    let Some(body) = operation.get_mut("requestBody") else { return };
    let reference = body["content"]["application/json"]["schema"]["$ref"].as_str();
    let schema = reference.and_then(|name| components.pointer(name.strip_prefix("#/components")?));
    if schema.is_some_and(|schema| schema["type"] == "object" && schema["required"].is_null()) {
        body["required"] = false.into();
    }
}

/// An `Option` is described as something that can be null. A parameter or a filter's field can only
/// be left out.
fn forbid_null(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    if let Some(Value::Array(types)) = schema.get("type") {
        let kind = types.iter().find(|kind| *kind != "null").cloned();
        schema.insert("type".into(), kind.into());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("oneOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}
