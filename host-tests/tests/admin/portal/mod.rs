//! The portal and its routes, without a browser. `host-tests/browser/test_portal.py` has the tests with one.

mod rules;
mod serving;
mod walls;

use serde_json::{Value, json};
use switchboard_host_tests::rig::{PortalTab, Server, Site, free_addr, wait_until};

use crate::support::{Client, Running, event};

/// An admin server and a portal. Only acme's customers may use loopback addresses.
struct Shop {
    portal: Server,
    app: Client,
    running: Running,
}

impl Shop {
    /// `limits` goes into `[portal]`.
    fn start(site: Site, limits: &str) -> Self {
        let config = format!(
            "[outbox]\nretry_schedule = ['1h']\n\
             allowed_hosts = ['127.0.0.1', {{ host = '127.0.0.1', tenant = 'acme' }}]\n[portal]\n{limits}"
        );
        let running = Running::configured(site, &config, &[]);
        let (addr, nowhere) = (free_addr(), running.site.path("nowhere.toml"));
        let arguments = ["portal", "--addr", &addr, "--api", &running.server.url()];
        let mut command = running.site.command(&arguments, "");
        // It must need neither of these.
        command.env("SWITCHBOARD_CONFIG", nowhere).env("SWITCHBOARD_DATABASE_URL", "nonsense");
        Self {
            portal: Server::start(&mut command, &addr),
            app: running.token("shop", "app"),
            running,
        }
    }

    fn link(&self, tenant: &str, options: Value) -> Value {
        self.app.post(201, &format!("/v1/tenants/{tenant}/portal-links"), options)
    }

    fn tab(&self, tenant: &str) -> PortalTab {
        PortalTab::open(&self.portal.peer, text(&self.link(tenant, json!({}))["url"]))
    }

    /// Uses a link up, as the portal does.
    fn session_of(&self, link: &Value) -> Client {
        let started = self.holding_code_of(link).post(200, "/v1/portal/session", json!({}));
        self.running.holding(text(&started["token"]))
    }

    fn holding_code_of(&self, link: &Value) -> Client {
        self.running.holding(text(&link["url"]).rsplit('=').next().unwrap())
    }

    fn session(&self, tenant: &str) -> Client {
        self.session_of(&self.link(tenant, json!({})))
    }

    /// The application adds an endpoint.
    fn endpoint(&self, tenant: &str, url: &str) -> Endpoint {
        let added = self.app.endpoint(&format!("/v1/tenants/{tenant}"), url);
        let id = text(&added["public_id"]).to_owned();
        Endpoint {
            ours: format!("/v1/endpoints/{}", added["id"]),
            theirs: format!("/v1/portal/endpoints/{id}"),
            secret: text(&added["secret"]).into(),
            id,
        }
    }

    /// Emits an event and has it tried once. Returns its id.
    fn emit(&self, tenant: &str) -> String {
        let emitted =
            self.app.post(202, &format!("/v1/tenants/{tenant}/events"), event("order.placed"));
        self.running.work_once();
        text(&emitted["event_id"]).into()
    }

    fn wait_for_portal(&self, tab: &PortalTab) {
        wait_until("the page opens", || tab.get("").status == 200);
    }
}

struct Endpoint {
    id: String,
    /// Its path in the application's API, and under `/v1/portal`.
    ours: String,
    theirs: String,
    secret: String,
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}
