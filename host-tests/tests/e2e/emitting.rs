//! From an application's transaction to a message, and tenants.

use std::collections::HashMap;

use serde_json::json;
use switchboard_host_tests::rig::{Sink, Site, block_on, output, repository, wait_until};
use switchboard_worker::outbox::{Emit, Endpoints, Signer, Subscriber};
use switchboard_worker::sqlx::{self, AssertSqlSafe, Connection};
use switchboard_worker::{BoxError, Timestamp, async_trait};

use crate::support::{LOOPBACK, add_endpoint, assert_has, once, show, states, text};

on_both_databases!(
    a_repeated_key_gives_the_first_id_within_its_window,
    one_tenant_never_gets_lists_or_replays_anothers_events,
    only_exact_types_are_sent_and_nothing_from_before,
    an_application_can_keep_its_own_endpoints,
);

fn subscribed(site: &Site) -> Sink {
    let sink = Sink::ok();
    site.configure(LOOPBACK);
    add_endpoint(site, &sink.url("/"), &[]);
    sink
}

fn python_emits_each_event_once(site: Site) {
    let sink = subscribed(&site);
    let _worker = site.work();
    output(
        site.program("python3", &[])
            .arg(repository().join("host-tests/python/emitter.py"))
            .arg(&site.database),
    );
    wait_until("they are delivered", || site.count("processed") == 4);
    let data =
        |body: &[u8]| str::from_utf8(body).unwrap().split_once(r#""data":"#).unwrap().1.to_owned();
    let mut sent: Vec<_> = sink
        .received()
        .iter()
        .map(|one| (data(&one.body), one.header("webhook-id").to_owned()))
        .collect();
    sent.sort();
    assert_eq!(
        sent.iter().map(|one| &one.0).collect::<Vec<_>>(),
        ["1}", "2}", "3}", r#"{"n": 4, "big": 123456789012345678901234567890.10}}"#]
    );
    let id: uuid::Uuid = sent[0].1.parse().unwrap();
    assert_eq!(
        (id.get_version_num(), id.get_variant(), &*sent[1].1),
        (7, uuid::Variant::RFC4122, "mine")
    );
    assert!(
        id.get_timestamp()
            .unwrap()
            .to_unix()
            .0
            .abs_diff(switchboard_host_tests::signer::now() as u64)
            < 600
    );
}

#[test]
#[cfg_attr(not(has = "python"), ignore = "needs the Python packages")]
fn python_emits_each_event_once_on_sqlite() {
    python_emits_each_event_once(Site::sqlite());
}

#[test]
#[cfg_attr(
    not(all(has = "python", has = "postgres")),
    ignore = "needs the Python packages and PostgreSQL"
)]
fn python_emits_each_event_once_on_postgres() {
    python_emits_each_event_once(Site::postgres());
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn an_insert_only_role_is_enough_and_a_late_commit_is_picked_up() {
    let site = Site::postgres();
    let (sink, mut app, role) =
        (subscribed(&site), site.connect(), format!("app_{}", fastrand::u32(..)));
    let mut run = |text: String| block_on(sqlx::raw_sql(AssertSqlSafe(text)).execute(&mut app));
    run(format!("CREATE ROLE {role}; GRANT INSERT ON switchboard_emit TO {role}; SET ROLE {role}"))
        .unwrap();
    assert!(run("SELECT * FROM switchboard_endpoints".into()).is_err());
    // A table of its own by one of our names must not catch the trigger's insert.
    run("CREATE TEMP TABLE switchboard_staged (x int)".into()).unwrap();
    run("BEGIN; INSERT INTO switchboard_emit (event_type, payload, idempotency_key) VALUES ('thing', '1', 'k')".into()).unwrap();
    site.run(&["emit", "thing"], "2");
    once(&site);
    run("COMMIT".into()).unwrap();
    once(&site);
    assert_eq!(
        sink.received().iter().map(|one| one.json()["data"].clone()).collect::<Vec<_>>(),
        [2, 1]
    );
}

#[test]
#[cfg_attr(not(has = "postgres"), ignore = "needs PostgreSQL")]
fn a_given_id_is_looked_up_without_reading_other_messages() {
    let site = Site::postgres();
    site.run(&["migrate"], "");
    // The plan is made while there are no messages, and the connection keeps it.
    let mut application = site.connect();
    let mut messages_read_to_emit = |ids: &str| -> i64 {
        let script = format!(
            "INSERT INTO switchboard_emit (event_type, payload, event_id)
               SELECT 'thing', '1', n FROM generate_series({ids}) n;
             SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables
               WHERE relname = 'switchboard_messages'"
        );
        let rows = block_on(sqlx::raw_sql(AssertSqlSafe(script)).fetch_all(&mut application));
        sqlx::Row::get(&rows.unwrap()[0], 0)
    };
    messages_read_to_emit("1, 40");
    once(&site);
    assert_eq!(site.count("processed"), 40);
    assert_eq!(messages_read_to_emit("41, 50"), 0);
}

#[test]
fn bytes_that_sqlite_lets_through_block_nothing() {
    let site = Site::sqlite();
    let sink = subscribed(&site);
    let insert = "INSERT INTO switchboard_emit (event_type, payload) VALUES ('thing', x'22ff22'), ('thing', '1')";
    block_on(sqlx::query(insert).execute(&mut site.connect())).unwrap();
    let blobs = "INSERT INTO switchboard_emit (event_type, payload, idempotency_key, event_id)
                 VALUES (CAST('thing' AS BLOB), x'32', x'6b', x'6964')";
    (0..2).for_each(|_| site.sql(blobs));
    once(&site);
    assert_eq!(states(&site), ["failed", "processed", "processed"]);
    assert_eq!((sink.count(), &show(&site, 3)["event_id"]), (2, &json!("id")));
}

fn a_repeated_key_gives_the_first_id_within_its_window(site: Site) {
    let sink = subscribed(&site);
    let emit = |payload| site.run(&["emit", "thing", "--key", "k"], payload).trim().to_owned();
    let first = emit("\u{feff}{\"n\": 1}\r\n");
    assert_eq!(emit(r#"{"n": 1}"#), first);
    assert_has(site.fail(&["emit", "thing", "--key", "k"], "2"), "used with other content");
    assert_has(site.fail(&["emit", "thing"], "nope"), "payload is not JSON");
    let mut app = site.connect();
    let event = Emit { event_type: "thing", payload: "3", ..Emit::default() };
    block_on(async { event.within(&mut app.begin().await?).await }).unwrap();
    once(&site);

    let (received, emitted) =
        (sink.received(), text(&show(&site, 1)["received_at"]).parse::<Timestamp>().unwrap());
    assert_eq!(
        (received.len(), received[0].header("webhook-id")),
        (1, &*first),
        "a rollback sends nothing"
    );
    assert_eq!(
        received[0].body,
        format!(r#"{{"type":"thing","timestamp":"{emitted:.3}","data":{{"n": 1}}}}"#)
    );
    site.configure(&format!("{LOOPBACK}idempotency_window = '1ms'"));
    assert_eq!(
        emit(r#"{"n": 1}"#),
        first,
        "only `work` and `migrate` change the ledger's settings"
    );
    site.run(&["migrate"], "");
    assert_ne!(emit("2"), first);
}

fn one_tenant_never_gets_lists_or_replays_anothers_events(site: Site) {
    let sink = Sink::new(|_| switchboard_host_tests::rig::Respond::Status(500));
    site.configure(&format!("{LOOPBACK}retry_schedule = []"));
    for tenant in [&["--tenant", "a"][..], &["--tenant", "b"], &[]] {
        add_endpoint(&site, &sink.url(&format!("/{}", tenant.last().unwrap_or(&"none"))), tenant);
    }
    for tenant in [&["--tenant", "a"][..], &["--tenant", "b"], &[]] {
        site.run(
            &[&["emit", "thing", "--key", "same"], tenant].concat(),
            &json!(format!("/{}", tenant.last().unwrap_or(&"none"))).to_string(),
        );
    }
    once(&site);
    assert!(sink.count() == 3 && sink.received().iter().all(|one| one.json()["data"] == one.path));

    for list in [&["list"][..], &["endpoint", "list"]] {
        assert_eq!(
            site.json(&[list, &["--tenant", "a"]].concat(), "")
                .iter()
                .map(|one| &one["tenant"])
                .collect::<Vec<_>>(),
            ["a"]
        );
    }
    for theirs in [
        "show 2",
        "replay --outbox --id 2",
        "endpoint deliveries 2",
        "endpoint rotate 2",
        "endpoint remove 2",
        "endpoint test 2",
    ] {
        assert_has(
            site.fail(&theirs.split(' ').chain(["--tenant", "a"]).collect::<Vec<_>>(), ""),
            "there is no",
        );
    }
    site.run(&["replay", "--outbox", "--tenant", "a", "--endpoint", "2"], "");
    site.run(&["replay", "--outbox", "--tenant", "a"], "");
    assert_eq!(states(&site), ["pending", "failed", "failed"]);
}

fn only_exact_types_are_sent_and_nothing_from_before(site: Site) {
    site.run(&["emit", "thing"], "0");
    let sink = subscribed(&site);
    ["thing.more", "Thing", "thing"].iter().for_each(|kind| drop(site.run(&["emit", kind], "1")));
    once(&site);
    assert_eq!((sink.count(), site.count("processed")), (1, 4));
}

struct Own(String);

#[async_trait]
impl Endpoints for Own {
    async fn subscribed(&self, _: &str, _: Option<&str>) -> Result<Vec<Subscriber>, BoxError> {
        Ok(["kept", "deleted"]
            .map(|id| Subscriber {
                id: id.into(),
                url: self.0.clone(),
                since: Timestamp::MIN,
                paused: None,
            })
            .into())
    }

    async fn find(&self, _: &[&str], _: Timestamp) -> Result<Vec<Signer>, BoxError> {
        Ok(vec![Signer { id: "kept".into(), secrets: vec![Site::SECRET.into()] }])
    }

    async fn disable(&self, _: &str, _: &str) -> Result<bool, BoxError> {
        Err("nothing answers 410".into())
    }

    async fn urls(&self, _: &[&str]) -> Result<HashMap<String, String>, BoxError> {
        Ok([("kept".into(), format!("{}moved", self.0))].into())
    }
}

fn an_application_can_keep_its_own_endpoints(site: Site) {
    let sink = Sink::ok();
    site.configure(LOOPBACK);
    site.run(&["emit", "thing"], "1");
    block_on(site.worker().endpoints(Own(sink.url("/"))).run_once()).unwrap();
    assert!(sink.count() == 1 && sink.received()[0].is_signed_by(Site::SECRET));
    assert_eq!(sink.received()[0].path, "/moved");
}
