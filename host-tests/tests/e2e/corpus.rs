//! Real GitHub payloads and published signature vectors, from `SWITCHBOARD_TEST_CORPUS`.

use serde_json::{Value, json};
use switchboard_api::Timestamp;
use switchboard_api::http::Headers;
use switchboard_api::previews::{Job, Policy};
use switchboard_api::verify::{Error, Scheme};
use switchboard_host_tests::rig::Site;
use switchboard_host_tests::signer::github;

use crate::support::text;

fn read(name: &str) -> Vec<u8> {
    std::fs::read(
        std::path::Path::new(&std::env::var_os("SWITCHBOARD_TEST_CORPUS").unwrap()).join(name),
    )
    .unwrap()
}

#[test]
#[cfg_attr(not(has = "corpus"), ignore = "needs SWITCHBOARD_TEST_CORPUS")]
fn real_payloads_get_the_php_receivers_answers_and_jobs() {
    let site = Site::sqlite();
    site.write(".switchboard/allowed_repos", "*");
    let server = site.serve(&[]);
    let cases: serde_json::Map<String, Value> =
        serde_json::from_slice(&read("expected-jobs.json")).unwrap();
    assert!(cases.len() > 30);
    for (name, mut case) in cases {
        let body = read(&format!("github/{name}"));
        let reply = server.send(
            &github(Site::SECRET, &text(&case["event"]), body.clone())
                .with("X-GitHub-Delivery", text(&case["delivery"])),
        );
        let answer = reply.json();
        if let Some(file) = answer["job_file"].as_str() {
            let policy = Policy::from_settings(&Default::default()).unwrap();
            Job::parse(&case["job"].to_string(), &policy)
                .expect("the worker reads the PHP receiver's jobs");

            let job: Value =
                serde_json::from_str(&site.read(&format!(".switchboard/queue/{file}"))).unwrap();
            assert_eq!(text(&job["job_id"])[13..], text(&case["job"]["job_id"])[13..], "{name}");
            // What depends on the time, and the three fields that are ours.
            for field in ["job_id", "received_at", "received_at_ms", "receipt_id"] {
                case["job"][field] = job[field].clone();
            }
            let sent: Value = serde_json::from_slice(&body).unwrap();
            case["job"]["pull_request"]["updated_at"] = sent["pull_request"]["updated_at"].clone();
            case["job"]["pull_request"]["head"]["ref_name"] =
                sent["pull_request"]["head"]["ref"].clone();
            assert_eq!(job, case["job"], "{name}");
            (case["answer"]["job_id"], case["answer"]["job_file"]) =
                (job["job_id"].clone(), json!(format!("{}.json", text(&job["job_id"]))));
        }
        assert_eq!(
            (json!(reply.status), answer),
            (case["status"].take(), case["answer"].take()),
            "{name}"
        );
    }
}

#[test]
#[cfg_attr(not(has = "corpus"), ignore = "needs SWITCHBOARD_TEST_CORPUS")]
fn published_vectors_give_their_stated_results() {
    let mut checked = 0;
    for vector in serde_json::from_slice::<Vec<Value>>(&read("vectors.json")).unwrap() {
        let (provider, valid) = match &*text(&vector["provider"]) {
            "github-sha1" => ("github".to_owned(), false),
            other => (other.to_owned(), vector["valid"] == true),
        };
        // A vector with no `now` is about its signature alone.
        let timeless = if vector["now"].is_null() { "tolerance = 0" } else { "" };
        let scheme = Scheme::parse(&format!("preset = '{provider}'\n{timeless}")).unwrap();
        let scheme = match vector["url"].as_str() {
            Some(url) => scheme.with_url(url).unwrap(),
            None => scheme,
        };
        let headers: Headers = vector["headers"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| (name, text(value)))
            .collect();
        let secret = text(vector.get("secret").unwrap_or(&vector["public_key"]));
        let now = Timestamp::from_second(vector["now"].as_i64().unwrap_or(0)).unwrap_or_default();
        match scheme.authenticate(&[secret], &headers, text(&vector["body"]).as_bytes(), now) {
            Ok(_) if valid => {}
            Err(Error::Rejected(_)) if !valid => {}
            other => panic!("{provider}, {}: {:?}", vector["name"], other.err()),
        }
        checked += 1;
    }
    assert!(checked > 40, "{checked}");
}
