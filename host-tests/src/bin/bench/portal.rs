//! The portal's pages on a ledger of a million messages and 50,000 tenants.

use std::time::Instant;

use switchboard_host_tests::rig::{PortalTab, Server, Site, free_addr};

use crate::Bench;
use crate::report::Table;

/// `ID` is the tenant's endpoint, and `EVENT` its oldest event.
const PAGES: [&str; 9] = [
    "",
    "endpoint?id=ID",
    "endpoint?id=ID&list=failed",
    "endpoint?id=ID&list=waiting",
    "delivery?id=ID&event=EVENT",
    "edit?id=ID",
    "events",
    "recover?id=ID",
    "recover?id=ID&wait=1",
];

pub fn pages(bench: &Bench) {
    let (messages, tenants) = (1_000_000 / bench.args.shrink, 50_000 / bench.args.shrink);
    for (database, postgres) in [("SQLite", false), ("PostgreSQL", true)] {
        let site = bench.site(postgres);
        fill(&site, messages, tenants);
        let [admin_addr, portal_addr] = [free_addr(), free_addr()];
        let admin =
            Server::start(&mut site.command(&["admin", "--addr", &admin_addr], ""), &admin_addr);
        let arguments = ["portal", "--addr", &portal_addr, "--api", &admin.url()];
        let portal = Server::start(&mut site.command(&arguments, ""), &portal_addr);

        let title =
            format!("The portal on {database}, with {messages} messages and {tenants} tenants");
        let mut table =
            Table::new(&title, ["a tenant with half of them, ms", "a small tenant, ms"]);
        let tabs = [2, 3].map(|tenant| {
            let link = site.run(&["tenant", "link", &format!("t{tenant}")], "");
            (tenant, PortalTab::open(&portal.peer, &link))
        });
        for page in (0..bench.args.rounds).flat_map(|_| PAGES) {
            let times = tabs.each_ref().map(|(tenant, tab)| {
                let path = page
                    .replace("ID", &format!("ep_{tenant}"))
                    .replace("EVENT", &format!("e{tenant}"));
                let start = Instant::now();
                let reply = tab.get(&path);
                assert_eq!(reply.status, 200, "{path}: {}", reply.body);
                start.elapsed().as_secs_f64() * 1000.0
            });
            table.add(&format!("`{page}`"), times);
        }
        table.print();
        println!("The portal's memory: {:.0} MB\n", portal.process.megabytes("VmHWM"));
    }
}

/// Each tenant has one endpoint. The even messages are the tenant `t2`'s, and the odd ones go to all the
/// tenants in turn. The oldest hundredth have failed, and the next hundredth wait for a retry.
fn fill(site: &Site, messages: usize, tenants: usize) {
    site.run(
        &["endpoint", "add", "https://hooks.example.com/", "--event", "*", "--tenant", "t1"],
        "",
    );
    let numbers = |last: usize| {
        format!("WITH RECURSIVE n (i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {last})")
    };
    let (of_tenants, of_messages, hundredth) =
        (numbers(tenants), numbers(messages), messages / 100);
    let tenant = format!("CASE WHEN i % 2 = 0 THEN 2 ELSE 2 + (i / 2) % {} END", tenants - 1);
    let state = |done: &str| {
        format!(
            "CASE WHEN i < {hundredth} THEN 'failed' WHEN i < 2 * {hundredth} THEN 'pending' ELSE '{done}' END"
        )
    };
    let (message_state, delivery_state) = (state("processed"), state("delivered"));
    site.sql(&format!(
        "{of_tenants} INSERT INTO switchboard_endpoints (tenant, url, active, key_fingerprint, secret, public_id)
           SELECT 't' || i, url, 1, key_fingerprint, secret, 'ep_' || i FROM n, switchboard_endpoints ORDER BY i;
         INSERT INTO switchboard_endpoint_types (endpoint_id, tenant, event_type, is_pattern, since, since_version)
           SELECT id, tenant, '*', 1, 0, 0 FROM switchboard_endpoints WHERE id > 1;
         {of_tenants} INSERT INTO switchboard_tenants (tenant, public_id, name, created_at, updated_at)
           SELECT 't' || i, 'app_' || i, 't' || i, 0, 0 FROM n;
         {} INSERT INTO switchboard_catalogue (name, description, is_deprecated, is_archived, created_at, updated_at)
           SELECT 'thing.' || i, 'Something has happened.', 0, 0, 0, 0 FROM n;
         {of_messages} INSERT INTO switchboard_messages (id, source, tenant, event_id, event_type, received_at, size, state, changed_at)
           SELECT i, 'outbox', 't' || {tenant}, 'e' || i, 'thing.2', ms - {messages} + i, 2, {message_state}, ms FROM n, switchboard_now;
         INSERT INTO switchboard_bodies (message_id, body) SELECT id, '{{}}' FROM switchboard_messages;
         {of_messages} INSERT INTO switchboard_deliveries (id, message_id, target, arrived_at, state, tries, due_at)
           SELECT i, i, 'endpoint:' || {tenant}, ms, {delivery_state}, 1, ms + 3600000 FROM n, switchboard_now;
         INSERT INTO switchboard_attempts (delivery_id, started_at, duration_ms, status, error, output)
           SELECT id, arrived_at, 5, CASE WHEN state = 'delivered' THEN 200 ELSE 500 END,
             CASE WHEN state <> 'delivered' THEN 'answered 500' END, '' FROM switchboard_deliveries;",
        numbers(200)
    ));
    if site.database.starts_with("postgres") {
        site.sql("ANALYZE");
    }
}
