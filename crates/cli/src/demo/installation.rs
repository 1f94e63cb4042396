//! The demo's files, sources and endpoints.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use switchboard_api::inbox::SourceName;
use switchboard_api::previews::SECRET_FILE;
use switchboard_api::refused::MAX_REQUEST_BYTES;
use switchboard_api::store::SOURCES;
use switchboard_ledger::Access;
use switchboard_operations::{
    Endpoint, NewEndpoint, Operations, Scope, TenantChange, TypeDefinition, TypeMust,
};
use switchboard_worker::outbox::Key;
use switchboard_worker::{Config, StateDir};

/// Each is named after its preset.
const SOURCE_NAMES: [&str; 3] = ["stripe", "shopify", "github"];

/// A second Stripe source, whose secret is not the one that its provider signs with.
pub const WRONG_SECRET_SOURCE: &str = "stripe-eu";

/// Each endpoint's tenant, path and description.
const ENDPOINTS: [(&str, &str, &str); 5] = [
    ("acme", "/acme/webhooks", "Acme's order system"),
    ("acme", "/acme/audit", "Acme's audit trail"),
    ("globex", "/globex/hooks", "Globex's warehouse"),
    ("northwind", "/northwind/events", "Northwind's storefront"),
    (FORMER_TENANT, "/contoso/hook", "Contoso's trial, which has ended"),
];
/// Its endpoint is disabled, and nothing is emitted for it.
const FORMER_TENANT: &str = "contoso";
/// The demo's link to the portal is for this tenant, whose endpoint is failing.
pub const PORTAL_TENANT: &str = "globex";
const EVENT_TYPES: [(&str, &str); 3] = [
    ("order.placed", "A shopper has paid for an order."),
    ("order.shipped", "An order has left the warehouse."),
    ("refund.issued", "Some or all of an order has been refunded."),
];

pub struct Installation {
    pub operations: Operations,
    /// The secret that every provider signs with.
    pub secret: String,
    pub endpoints: Vec<Endpoint>,
}

impl Installation {
    /// `application` is the URL of the server that stands in for handlers and endpoints.
    pub async fn create(directory: &Path, application: &str, portal: &str) -> Result<Self> {
        let path = directory.join(Config::FILE);
        let text = include_str!("switchboard.toml")
            .replace("{application}", application)
            .replace("{application_addr}", application.trim_start_matches("http://"))
            .replace("{portal}", portal);
        fs::write(&path, &text)?;
        // Unlike loading, parsing takes no database or state directory from the environment.
        let config = Config::parse(&text, &path)?;
        crate::init::create(&config.key_file, 0o600, &Key::generate())?;

        let secret = new_secret();
        let state = StateDir::init(&config.state_dir)?;
        state.write(SECRET_FILE, &secret)?;
        state.create_dir(SOURCES)?;
        for name in SOURCE_NAMES {
            let name: SourceName = name.parse().map_err(anyhow::Error::msg)?;
            state.write(&name.secret_file(), &secret)?;
            state.write(&name.scheme_file(), &format!("preset = \"{}\"\n", &*name))?;
        }
        let name: SourceName = WRONG_SECRET_SOURCE.parse().map_err(anyhow::Error::msg)?;
        state.write(&name.secret_file(), &new_secret())?;
        state.write(&name.scheme_file(), "preset = \"stripe\"\n")?;

        config.open_ledger(Access::Migrate).await?.close().await;
        let operations = Operations::new(config.clone(), config.open_ledger(Access::Use).await?)?;
        describe_sending(&operations).await?;
        let mut endpoints = Vec::new();
        for (tenant, path, description) in ENDPOINTS {
            let scope = Scope::tenant("demo", tenant)?;
            let new = NewEndpoint {
                url: format!("{application}{path}"),
                events: vec!["order.*".into(), "refund.issued".into()],
                description: Some(description.into()),
                ..NewEndpoint::default()
            };
            let endpoint = operations.add_endpoint(&scope, &new, None).await?.endpoint;
            if tenant == FORMER_TENANT {
                operations.set_endpoint_active(&scope, endpoint.id, false).await?;
            } else {
                endpoints.push(endpoint);
            }
        }
        Ok(Self { operations, secret, endpoints })
    }

    /// Asks the receiver to keep what it refuses. The worker would ask too late for the first requests.
    pub fn keep_refused(&self) -> Result<()> {
        let state = StateDir::open(&self.operations.config().state_dir)?;
        state.renew_tally(WRONG_SECRET_SOURCE, MAX_REQUEST_BYTES)?;
        Ok(())
    }
}

/// Gives the portal a name for its tenant, and a catalogue.
async fn describe_sending(operations: &Operations) -> Result<()> {
    let name = TenantChange { name: Some("Globex Corporation".into()), ..TenantChange::default() };
    operations.save_tenant(&Scope::tenant("demo", PORTAL_TENANT)?, &name).await?;
    for (name, description) in EVENT_TYPES {
        let definition = json!({
            "description": description,
            "schema": { "type": "object", "required": ["order", "items"], "properties": {
                "order": { "type": "string" }, "items": { "type": "array" },
            } },
            "example": { "order": "ord_7Hq2LmX0aB", "items": [{ "title": "Enamel mug", "quantity": 2, "price": "18.00" }] },
        });
        let change = serde_json::from_str::<TypeDefinition>(&definition.to_string())?.named(name);
        operations.save_type(&Scope::everyone("demo"), &change, TypeMust::BeAnything).await?;
    }
    Ok(())
}

fn new_secret() -> String {
    format!("whsec_{}", uuid::Uuid::new_v4().simple())
}
