//! Payloads made for the tests.

use serde_json::{Value, json};

/// A repository as GitHub describes one.
pub fn repository(full_name: &str) -> Value {
    let (owner, name) = full_name.split_once('/').expect("owner/name");
    json!({
        "full_name": full_name, "name": name, "owner": { "login": owner }, "private": false,
        "clone_url": format!("https://github.com/{full_name}.git"), "default_branch": "main",
    })
}

/// A `pull_request` payload from a branch of the same repository.
pub fn pull_request(full_name: &str, number: u64, action: &str) -> Value {
    json!({
        "action": action,
        "number": number,
        "pull_request": {
            "number": number, "title": "Fix the header", "draft": false, "merged": false,
            "updated_at": "2026-03-04T05:06:07Z",
            "head": { "ref": "fix/header", "sha": "ab".repeat(20), "repo": repository(full_name) },
            "base": { "ref": "main" },
        },
        "repository": repository(full_name),
        "sender": { "login": "dependabot[bot]" },
    })
}

/// `payload` with the value at a JSON pointer set; its parent must exist.
pub fn with(mut payload: Value, pointer: &str, value: impl Into<Value>) -> Value {
    let (parent, key) = pointer.rsplit_once('/').expect("a JSON pointer");
    payload.pointer_mut(parent).expect("the parent exists")[key] = value.into();
    payload
}

/// `payload` grown to about `bytes`, in the proportions of a real one: a member for each 50 bytes,
/// and half of them in objects of their own.
pub fn padded(payload: &Value, bytes: usize) -> String {
    let mut text = payload.to_string();
    text.pop();
    for index in 0.. {
        let url = format!("https://api.github.com/repos/acme/site/things/{index}/parts");
        let member = match index % 4 {
            0 => format!(r#","count_{index}":{index}"#),
            1 => format!(r#","flag_{index}":false"#),
            2 => format!(r#","link_{index}_url":"{url}""#),
            _ => format!(
                r#","user_{index}":{}"#,
                json!({ "url": url, "html_url": url, "gists_url": url, "repos_url": url })
            ),
        };
        if text.len() + member.len() >= bytes {
            break;
        }
        text += &member;
    }
    text + "}"
}
