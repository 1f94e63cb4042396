//! The job file, schema 1. `docs/previews.md` describes each field.
#![expect(missing_docs, reason = "the fields are the file format's, which is documented once")]

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Branch, FullName, Label, Policy, Sha};
use crate::store::{DocumentId, Key, format_time};

const MAX_TITLE_CHARS: usize = 200;

/// One pull request event. The fields that identify it come first, for the marker's sake.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub schema: u32,
    /// `None` in jobs that the PHP receiver wrote.
    pub receipt_id: Option<Uuid>,
    pub job_id: DocumentId,
    pub delivery_id: Uuid,
    pub event: String,
    pub action: Action,
    pub intent: Intent,
    pub received_at: String,
    pub received_at_ms: i64,
    pub preview: Preview,
    pub repository: Repository,
    pub pull_request: PullRequest,
    pub sender: Option<String>,
    pub installation_id: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Opened,
    Synchronize,
    Reopened,
    Closed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Intent {
    Deploy,
    Teardown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub label: Label,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    pub full_name: FullName,
    pub owner: String,
    pub name: String,
    pub clone_url: String,
    pub default_branch: Option<Branch>,
    pub private: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u32,
    pub title: Option<String>,
    pub draft: bool,
    pub merged: bool,
    pub fork: bool,
    pub updated_at: Option<Timestamp>,
    pub head: Head,
    pub base: Base,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub r#ref: Branch,
    /// `None` in jobs that the PHP receiver wrote.
    pub ref_name: Option<Branch>,
    pub sha: Sha,
    pub clone_url: String,
    pub repo_full_name: Option<FullName>,
    pub pull_ref: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Base {
    pub r#ref: Branch,
}

impl Job {
    /// Reads a job file without trusting it: every rule that made it is applied again.
    pub fn parse(text: &str, policy: &Policy) -> Result<Self, String> {
        crate::inbox::check_schema(text)?;
        let mut job: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        let head = &mut job.pull_request.head;
        head.ref_name.get_or_insert_with(|| head.r#ref.clone());
        match job.clone().complete(policy, job.job_id.time())? == job {
            true => Ok(job),
            false => {
                Err("its id, intent, label, refs or fork flag do not follow from the rest".into())
            }
        }
    }

    /// Checks the rules that span fields, and sets every field that follows from the others.
    pub(super) fn complete(mut self, policy: &Policy, received: Timestamp) -> Result<Self, String> {
        let Self { repository: base, pull_request: pull, .. } = &mut self;
        if !base.full_name.eq_ignore_ascii_case(&format!("{}/{}", base.owner, base.name)) {
            return Err(
                "repository.full_name must be the owner's login, a slash and the name".into()
            );
        }
        if !(1..=1_000_000_000).contains(&pull.number) {
            return Err("number must be from 1 to 1000000000".into());
        }
        check_clone_url("repository.clone_url", &base.clone_url, &base.full_name, policy)?;
        let head = &mut pull.head;
        match &head.repo_full_name {
            Some(name) => {
                check_clone_url("pull_request.head.repo.clone_url", &head.clone_url, name, policy)?;
            }
            None => head.clone_url.clone_from(&base.clone_url),
        }
        pull.fork = !head
            .repo_full_name
            .as_ref()
            .is_some_and(|name| name.eq_ignore_ascii_case(&base.full_name));
        head.pull_ref = format!("refs/pull/{}/head", pull.number);
        head.r#ref = match head.ref_name.clone().filter(Branch::is_plain) {
            Some(name) => name,
            None => head.pull_ref.clone().try_into()?,
        };
        pull.title = pull.title.take().map(|title| title.chars().take(MAX_TITLE_CHARS).collect());
        self.preview.label = Label::new(&base.owner, &base.name, pull.number);

        self.event = "pull_request".into();
        self.intent = if self.action == Action::Closed { Intent::Teardown } else { Intent::Deploy };
        self.job_id = Key::for_delivery(self.delivery_id).document_id(received);
        self.received_at = format_time(self.job_id.time());
        self.received_at_ms = self.job_id.time().as_millisecond();
        Ok(self)
    }

    /// The job file's text.
    pub fn to_json(&self) -> String {
        crate::json::to_string(self) + "\n"
    }

    /// Names the pull request, the same however the repository's name is capitalised.
    pub fn subject(&self) -> String {
        format!("{}#{}", self.repository.full_name.to_ascii_lowercase(), self.pull_request.number)
    }
}

impl Intent {
    /// The word in the job file, which is also the job's event type in the ledger.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deploy => "deploy",
            Self::Teardown => "teardown",
        }
    }
}

/// Whole-string comparison leaves no room for credentials, another host or another path.
fn check_clone_url(field: &str, url: &str, name: &str, policy: &Policy) -> Result<(), String> {
    let expected = format!("{}/{name}", policy.host());
    let is_expected = |rest: &str| rest.eq_ignore_ascii_case(&expected);
    match url.strip_prefix("https://") {
        Some(rest) if is_expected(rest) || rest.strip_suffix(".git").is_some_and(is_expected) => {
            Ok(())
        }
        _ => Err(format!("{field} must be https://{expected}.git")),
    }
}
