//! `/webhook` and `/healthz`. Where two rows could match, a case checks that the earlier one wins.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Case, MAX_BODY_BYTES, OTHER_SECRET, SECRET, Target, json, same};
use crate::fixtures::{self, repository, with};
use crate::signer::{github, sha256};
use crate::wire::Request;

const REPO: &str = "conformance/site";

pub(super) const CASES: &[(&str, Case)] = &[
    ("unknown paths are 404; queries and trailing slashes are ignored", routes),
    ("healthz says what is configured", health),
    ("only a POST of JSON is read", method_and_type),
    ("a body over the limit is 413, and one of exactly the limit passes", size),
    ("no secret is 500", no_secret),
    ("a bad signature is 401 for every event", signatures),
    ("every secret works, from a file saved on Windows too", rotation),
    ("the delivery id must be a hyphenated UUID", delivery_id),
    ("pings, other events and other actions are acknowledged", ignored),
    ("a body that is not a JSON object is 400", not_an_object),
    ("an invalid payload is 400 and names its field", validation),
    ("an App needs an allowlist, and the allowlist is applied", allowlist),
    ("a fork is not deployed but is torn down", forks),
    ("a delivery becomes a job, once", queued),
    ("odd branch names, long titles and absent fields", odd_payloads),
    ("32 simultaneous copies make one job", simultaneous),
    ("a body cut short makes no job", cut_short),
    ("a storage failure is 500, and redelivery succeeds", storage_failure),
];

fn opened() -> Value {
    fixtures::pull_request(REPO, 7, "opened")
}

fn signed(payload: &Value) -> Request {
    github(SECRET, "pull_request", payload.to_string())
}

fn fails(target: &Target, request: &Request, status: u16, error: &str) -> Result<Value> {
    let reply = target.leaves_nothing(request, status)?;
    same(reply.header("content-type"), "application/json")?;
    same([&reply.json()["ok"], &reply.json()["error"]], [&json!(false), &json!(error)])?;
    Ok(reply.json())
}

fn job(target: &Target, payload: &Value) -> Result<Value> {
    json(&target.publishes(&signed(payload), 202, "queue")?.1)
}

fn routes(target: &Target) -> Result<()> {
    for path in ["/", "/drain", "/webhook/x", "/webhooks", "/queue", "/webhook_secret"] {
        fails(target, &Request::get(path), 404, "not found")?;
    }
    target
        .leaves_nothing(
            &Request { path: "/webhook/?from=test".into(), ..github(SECRET, "ping", "{}") },
            200,
        )
        .map(drop)
}

fn health(target: &Target) -> Result<()> {
    let health = || target.leaves_nothing(&Request::get("/healthz"), 200).map(|reply| reply.json());
    let expected = |secret, list| json!({ "ok": true, "service": "switchboard-api", "webhook_configured": secret, "allowlist_configured": list, "storage_writable": true });
    same(health()?, expected(true, false))?;
    target.set("webhook_secret", Some(""))?;
    target.set("allowed_repos", Some("a/b"))?;
    same(health()?, expected(false, true))
}

fn method_and_type(target: &Target) -> Result<()> {
    fails(target, &Request::get("/webhook"), 405, "method not allowed")?;
    same(target.send(&Request { method: "PUT", ..signed(&opened()) })?.header("allow"), "POST")?;
    let unsigned = Request::post("/webhook", "{}");
    for request in [
        unsigned.clone().with("Content-Type", "application/x-www-form-urlencoded"),
        unsigned.without("Content-Type"),
    ] {
        let hint = &fails(target, &request, 415, "content type must be application/json")?["hint"];
        ensure!(hint.to_string().contains("Content type"), "no hint");
    }
    target
        .leaves_nothing(
            &github(SECRET, "ping", "{}").with("Content-Type", "Application/JSON; charset=utf-8"),
            200,
        )
        .map(drop)
}

fn size(target: &Target) -> Result<()> {
    let mut body = opened().to_string().into_bytes();
    body.resize(MAX_BODY_BYTES, b' ');
    target.publishes(&github(SECRET, "pull_request", body.clone()), 202, "queue")?;
    target.publishes(&github(SECRET, "pull_request", body.clone()).chunked(), 202, "queue")?;
    body.push(b' ');
    target.set("webhook_secret", Some(""))?;
    let request = Request::post("/webhook", body);
    fails(target, &request, 413, "payload too large")?;
    fails(target, &request.chunked(), 413, "payload too large")?;
    fails(
        target,
        &Request::post("/webhook", "").with("Content-Length", 1u64 << 40),
        413,
        "payload too large",
    )
    .map(drop)
}

fn no_secret(target: &Target) -> Result<()> {
    for content in [None, Some(&b""[..]), Some(b"\n# a comment\n  \n"), Some(b"\xff\xfes\0e\0")] {
        target.set("webhook_secret", content)?;
        fails(target, &github("", "ping", "{}"), 500, "webhook secret not configured")?;
    }
    Ok(())
}

fn signatures(target: &Target) -> Result<()> {
    const NAME: &str = "X-Hub-Signature-256";
    for event in ["pull_request", "ping", "push"] {
        let good = github(SECRET, event, opened().to_string()).without("X-GitHub-Delivery");
        let right = good.header(NAME).to_owned();
        let wrong = [
            "",
            "sha256=",
            &right[7..],
            &right[..70],
            &format!("{right}00"),
            &right.replace("sha256", "sha1"),
            &format!("sha256={}", "é".repeat(32)),
        ];
        let others = [
            good.clone().without(NAME),
            good.clone().also(NAME, &right),
            Request { body: [&good.body[..], b" "].concat(), ..good.clone() },
            github(OTHER_SECRET, event, opened().to_string()),
        ];
        for request in wrong.iter().map(|value| good.clone().with(NAME, value)).chain(others) {
            same(
                fails(target, &request, 401, "invalid signature")?,
                json!({ "ok": false, "error": "invalid signature" }),
            )?;
        }
    }
    Ok(())
}

fn rotation(target: &Target) -> Result<()> {
    target.set(
        "webhook_secret",
        Some(format!("\u{feff}{SECRET}\r\n\r\n# new\r\n  {OTHER_SECRET} \r\n")),
    )?;
    for (secret, status) in [(SECRET, 200), (OTHER_SECRET, 200), ("# new", 401), ("", 401)] {
        target.leaves_nothing(&github(secret, "ping", "{}"), status)?;
    }
    target.set("webhook_secret", Some(OTHER_SECRET))?;
    target.leaves_nothing(&github(SECRET, "ping", "{}"), 401).map(drop)
}

fn delivery_id(target: &Target) -> Result<()> {
    const NAME: &str = "X-GitHub-Delivery";
    let good = github(SECRET, "ping", "{}");
    let id = good.header(NAME).to_owned();
    let wrong =
        ["../../etc/passwd".into(), id.replace('-', ""), format!("{{{id}}}"), format!("{id}0")];
    for request in wrong
        .iter()
        .map(|id| good.clone().with(NAME, id))
        .chain([good.clone().without(NAME), good.clone().also(NAME, &id)])
    {
        fails(target, &request, 400, "missing or malformed X-GitHub-Delivery")?;
    }
    Ok(())
}

fn ignored(target: &Target) -> Result<()> {
    let answer = |event, body, status| {
        target.leaves_nothing(&github(SECRET, event, body), status).map(|reply| reply.json())
    };
    same(answer("ping", "not json", 200)?, json!({ "ok": true, "pong": true }))?;
    same(
        answer("push", "not json", 202)?,
        json!({ "ok": true, "ignored": "event", "event": "push" }),
    )?;
    same(
        answer("pull_request", r#"{"action":"labeled"}"#, 202)?,
        json!({ "ok": true, "ignored": "action", "action": "labeled" }),
    )
}

fn not_an_object(target: &Target) -> Result<()> {
    let deep =
        format!(r#"{{"action":"opened","x":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for body in
        [&b""[..], b"[]", b"null", b"{", b"{} {}", b"{\"unused\":\"\xff\"}", deep.as_bytes()]
    {
        fails(target, &github(SECRET, "pull_request", body), 400, "payload is not a JSON object")?;
    }
    Ok(())
}

fn validation(target: &Target) -> Result<()> {
    let url = |url: &str| ("/repository/clone_url", json!(url));
    for (pointer, value) in [
        ("/number", json!(8)),
        ("/number", json!("7")),
        ("/number", json!(7.5)),
        ("/repository/full_name", json!("conformance/other")),
        ("/repository/full_name", json!("conformance/..")),
        ("/repository/name", Value::Null),
        ("/repository/default_branch", json!("a..b")),
        ("/pull_request/head/sha", json!("abc")),
        ("/pull_request/head/ref", json!("--upload-pack=/bin/sh")),
        ("/pull_request/head/ref", json!("a".repeat(256))),
        ("/pull_request/base/ref", json!("a b")),
        ("/pull_request/head/repo/clone_url", json!("https://github.com/someone/else.git")),
        ("/pull_request/updated_at", json!("yesterday")),
        url("http://github.com/conformance/site.git"),
        url("https://user:token@github.com/conformance/site.git"),
        url("https://github.com.example.org/conformance/site.git"),
        url("https://github.com/conformance/site.git/../../x/y"),
    ] {
        let reply = target
            .leaves_nothing(&signed(&with(opened(), pointer, value)), 400)
            .context(pointer)?;
        let error = reply.json()["error"].to_string();
        ensure!(
            error.starts_with("\"invalid payload: ")
                && error.contains(&pointer[1..].replace('/', ".")),
            "{pointer}: {error}"
        );
    }
    for number in [0, 1_000_000_001] {
        target.leaves_nothing(&signed(&fixtures::pull_request(REPO, number, "opened")), 400)?;
    }
    Ok(())
}

fn allowlist(target: &Target) -> Result<()> {
    let from_app = with(opened(), "/installation", json!({ "id": 99 }));
    ensure!(
        fails(target, &signed(&from_app), 403, "repository allowlist not configured")?["hint"]
            .is_string(),
        "no hint"
    );
    for list in ["conformance/other\nconform/*", "# nobody"] {
        target.set("allowed_repos", Some(list))?;
        same(
            target.leaves_nothing(&signed(&from_app), 202)?.json(),
            json!({ "ok": true, "ignored": "repository", "repo": REPO }),
        )?;
    }
    for list in ["\u{feff}Conformance/SITE\r\n", "x/y\nconformance/*", "*"] {
        target.set("allowed_repos", Some(list))?;
        same(&job(target, &from_app)?["installation_id"], &json!(99))?;
    }
    Ok(())
}

fn forks(target: &Target) -> Result<()> {
    for (head, name, url) in [
        (repository("stranger/site"), json!("stranger/site"), "stranger"),
        (Value::Null, Value::Null, "conformance"),
    ] {
        let fork = with(opened(), "/pull_request/head/repo", head);
        let answer = target.leaves_nothing(&signed(&fork), 202)?.json();
        ensure!(answer["ignored"] == "fork" && answer["hint"].is_string(), "{answer}");
        let job = job(target, &with(fork, "/action", "closed"))?;
        let (pull, url) = (&job["pull_request"], format!("https://github.com/{url}/site.git"));
        same(
            json!([
                job["intent"],
                pull["fork"],
                pull["head"]["repo_full_name"],
                pull["head"]["clone_url"]
            ]),
            json!(["teardown", true, name, url]),
        )?;
    }
    same(
        &job(target, &with(opened(), "/pull_request/head/repo", repository("CONFORMANCE/site")))?["pull_request"]
            ["fork"],
        &json!(false),
    )
}

fn queued(target: &Target) -> Result<()> {
    let request = signed(&opened());
    let delivery = request.header("X-GitHub-Delivery").to_owned();
    let (reply, text) = target.publishes(&request, 202, "queue")?;
    let (job, hash, label) = (json(&text)?, sha256(&delivery), "conformance-site-pr-7");
    let id = format!(
        "{:013}-{}",
        job["received_at_ms"].as_u64().context("no received_at_ms")?,
        &hash[..16]
    );
    same(
        reply.json(),
        json!({ "ok": true, "job_id": id, "job_file": format!("{id}.json"), "intent": "deploy", "label": label }),
    )?;
    ensure!(
        target.state_dir.join(format!("queue/{id}.json")).exists()
            && target.state_dir.join("deliveries").join(hash).exists(),
        "misnamed"
    );
    ensure!(
        job["received_at"]
            .as_str()
            .is_some_and(|time| time.len() == 24 && time.ends_with(&format!(".{}Z", &id[10..13]))),
        "{job}"
    );
    let url = "https://github.com/conformance/site.git";
    let expected = json!({
        "schema": 1, "event": "pull_request", "job_id": id, "delivery_id": delivery, "action": "opened", "intent": "deploy",
        "received_at": job["received_at"], "received_at_ms": job["received_at_ms"], "receipt_id": job["receipt_id"].as_str().context("no receipt_id")?,
        "preview": { "label": label },
        "repository": { "full_name": REPO, "owner": "conformance", "name": "site", "clone_url": url, "default_branch": "main", "private": false },
        "pull_request": {
            "number": 7, "title": "Fix the header", "draft": false, "merged": false, "fork": false,
            "updated_at": "2026-03-04T05:06:07Z", "base": { "ref": "main" },
            "head": { "ref": "fix/header", "ref_name": "fix/header", "sha": "ab".repeat(20), "clone_url": url, "repo_full_name": REPO, "pull_ref": "refs/pull/7/head" },
        },
        "sender": "dependabot[bot]", "installation_id": null,
    });
    same(job, expected)?;

    // Still a duplicate in another case, and after a consumer has taken the job.
    same(
        target.leaves_nothing(&request, 200)?.json(),
        json!({ "ok": true, "duplicate": true, "delivery": delivery }),
    )?;
    fs::remove_file(target.state_dir.join(format!("queue/{id}.json")))?;
    target
        .leaves_nothing(&request.with("X-GitHub-Delivery", delivery.to_uppercase()), 200)
        .map(drop)
}

fn odd_payloads(target: &Target) -> Result<()> {
    let mut payload = with(opened(), "/pull_request/head/ref", "fix/#12-(naïve)@2");
    payload = with(
        with(payload, "/pull_request/title", "é".repeat(300)),
        "/pull_request/head/sha",
        "AB".repeat(32),
    );
    let pull = &job(target, &payload)?["pull_request"];
    same(
        json!([pull["head"]["ref"], pull["head"]["ref_name"]]),
        json!(["refs/pull/7/head", "fix/#12-(naïve)@2"]),
    )?;
    same(json!([pull["title"], pull["head"]["sha"]]), json!(["é".repeat(200), "ab".repeat(32)]))?;

    let defaults = [
        ("/pull_request/draft", json!(false)),
        ("/pull_request/merged", json!(false)),
        ("/repository/private", json!(true)),
        ("/pull_request/title", Value::Null),
        ("/pull_request/updated_at", Value::Null),
        ("/repository/default_branch", Value::Null),
        ("/sender", Value::Null),
    ];
    let bare = defaults
        .iter()
        .fold(with(opened(), "/pull_request/body", json!([{}])), |payload, (pointer, _)| {
            with(payload, pointer, Value::Null)
        });
    let job = job(target, &bare)?;
    defaults
        .iter()
        .try_for_each(|(pointer, value)| same(job.pointer(pointer), Some(value)).context(*pointer))
}

fn simultaneous(target: &Target) -> Result<()> {
    let (request, before, start) =
        (signed(&opened()), target.stored(), std::sync::Barrier::new(32));
    let copy = || {
        start.wait();
        target.send(&request).map(|reply| reply.status)
    };
    let mut statuses = std::thread::scope(|scope| {
        let copies: Vec<_> = (0..32).map(|_| scope.spawn(copy)).collect();
        copies.into_iter().filter_map(|copy| copy.join().ok()).collect::<Result<Vec<_>>>()
    })?;
    statuses.sort_unstable();
    same(statuses, [vec![200; 31], vec![202]].concat())?;
    target.only_new(&before, "queue").map(drop)
}

fn cut_short(target: &Target) -> Result<()> {
    // What does arrive is signed and valid, so only noticing the cut can refuse it.
    let whole = signed(&opened());
    let mut chunked = whole.clone().chunked();
    chunked.body.truncate(chunked.body.len() - "0\r\n\r\n".len());
    for request in [whole.clone().with("Content-Length", whole.body.len() + 10), chunked] {
        drop(target.peer.start(&request)?);
    }
    std::thread::sleep(std::time::Duration::from_millis(300));
    target.publishes(&whole, 202, "queue").map(drop)
}

fn storage_failure(target: &Target) -> Result<()> {
    let (queue, away) =
        (target.state_dir.join("queue"), target.state_dir.join("queue.conformance"));
    let (request, before) = (signed(&opened()), target.stored());
    fs::create_dir_all(&queue)?;
    fs::rename(&queue, &away)?;
    let reply = fs::write(&queue, "").map_err(Into::into).and_then(|()| target.send(&request));
    fs::remove_file(&queue).and(fs::rename(&away, &queue))?;
    let reply = reply?;
    same(
        (reply.status, reply.json()),
        (500, json!({ "ok": false, "error": "could not enqueue job" })),
    )?;
    ensure!(matches!(target.send(&request)?.status, 200 | 202), "redelivery failed");
    target.only_new(&before, "queue").map(drop)
}
