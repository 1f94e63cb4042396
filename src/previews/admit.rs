//! Applies the policy to a job.

use super::{Intent, Job, Policy};

/// Why a valid job may not run.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// The base repository is not listed.
    #[error("{0} is not on the allowlist")]
    Repository(String),
    /// It would deploy a stranger's code.
    #[error("pull requests from forks are built only if SWITCHBOARD_ALLOW_FORKS is true")]
    Fork,
}

impl Policy {
    /// Applies the allowlist and the fork rule. A fork's teardown always passes.
    pub fn admit(&self, job: &Job) -> Result<(), Refusal> {
        let name = job.repository.full_name.to_ascii_lowercase();
        let matches = |entry: &String| match entry.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *entry,
        };
        if self.allowlist.as_ref().is_some_and(|list| !list.iter().any(matches)) {
            return Err(Refusal::Repository(job.repository.full_name.to_string()));
        }
        match job.pull_request.fork && job.intent == Intent::Deploy && !self.allow_forks {
            true => Err(Refusal::Fork),
            false => Ok(()),
        }
    }
}
