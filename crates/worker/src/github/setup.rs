//! What must hold before a worker acts on GitHub.

use switchboard_api::previews::Policy;

use super::credentials::check_credentials;
use crate::config::Config;
use crate::error::{Error, Result};

/// Fails if `[github]`'s key or token cannot be used, or a handler cannot safely be given tokens.
/// GitHub is not asked.
pub fn check(config: &Config) -> Result<()> {
    config.github.iter().try_for_each(check_credentials)?;
    let Some(handler) = config.handlers.iter().find(|handler| handler.github_token) else {
        return Ok(());
    };
    let missing = if config.github.as_ref().is_none_or(|github| github.app.is_none()) {
        "`app_id` and `key_file` in [github]"
    } else if !Policy::from_settings(&config.settings)?.has_allowlist() {
        "an allowlist in the worker's own environment, since a job could be forged: set \
         SWITCHBOARD_ALLOWED_REPOS"
    } else {
        return Ok(());
    };
    Err(Error::Refused(format!("handler `{}`: `github_token` needs {missing}", handler.name)))
}
