//! Settings that a running host's environment would have to be restarted to change.

use serde_json::Value;

use crate::disk::{Disk, plain};
use crate::{NOW, SECRET, deliver, pull_request, settings};

/// The status, the answer's body and the log line.
fn send(files: &[(&str, &str)], variables: &[(&str, &str)], body: &str) -> (u16, Value, String) {
    let answer = deliver(&plain(&mut Disk::with(files)), &settings(variables), "/webhook", body, 1);
    (
        answer.response.status,
        serde_json::from_str(&answer.response.body).unwrap(),
        answer.log_line(NOW).unwrap(),
    )
}

#[test]
fn a_wrong_setting_names_its_variable() {
    for (name, value) in [
        ("SWITCHBOARD_ALLOW_FORKS", "maybe"),
        ("SWITCHBOARD_ALLOWED_REPOS", "acme"),
        ("SWITCHBOARD_GITHUB_HOST", "https://github.com"),
        ("SWITCHBOARD_MAX_BODY_BYTES", "25MB"),
        ("SWITCHBOARD_MAX_BODY_BYTES", "0"),
    ] {
        let (status, _, log) = send(&[], &[(name, value)], &pull_request("github.com", false));
        assert!(status == 500 && log.contains(name), "{log}");
        assert_eq!(settings(&[(name, value)]).check().unwrap_err().place, name);
        assert_eq!(settings(&[(name, " ")]).check(), Ok(()), "empty means unset");
    }
}

#[test]
fn forks_deploy_only_when_allowed() {
    for (value, queued) in
        [("YES", true), ("1", true), ("On", true), ("true", true), ("off", false), ("", false)]
    {
        let (_, answer, _) =
            send(&[], &[("SWITCHBOARD_ALLOW_FORKS", value)], &pull_request("github.com", true));
        assert_eq!(answer["job_id"].is_string(), queued, "{value}");
    }
}

#[test]
fn an_enterprise_host_replaces_github() {
    let host = [("SWITCHBOARD_GITHUB_HOST", "git.example.com:8443")];
    assert_eq!(send(&[], &host, &pull_request("git.example.com:8443", false)).0, 202);
    assert_eq!(send(&[], &host, &pull_request("github.com", false)).0, 400);
}

#[test]
fn a_file_wins_over_its_variable_even_when_it_is_empty() {
    let body = pull_request("github.com", false);
    assert_eq!(send(&[("webhook_secret", "# none\n")], &[], &body).0, 500);
    assert_eq!(send(&[("webhook_secret", "other")], &[], &body).0, 401);
    let listed = [("SWITCHBOARD_ALLOWED_REPOS", "x/y, ACME/*")];
    assert!(send(&[], &listed, &body).1["job_id"].is_string());
    assert_eq!(send(&[("allowed_repos", "")], &listed, &body).1["ignored"], "repository");
    assert!(
        send(&[("allowed_repos", "a/b\n\nacme")], &listed, &body)
            .2
            .contains("allowed_repos, line 3")
    );
}

#[test]
fn the_log_says_which_secret_matched_and_never_shows_it() {
    let (_, _, log) = send(
        &[("webhook_secret", &format!("old\n{SECRET}"))],
        &[],
        &pull_request("github.com", false),
    );
    assert_eq!(serde_json::from_str::<Value>(&log).unwrap()["secret"], 2);
    assert!(!log.contains(SECRET) && !log.contains("sha256="), "{log}");
}
