//! What the admin server needs. Until there is a token, nothing of it is in use.

use switchboard_admin::PublicUrl;
use switchboard_operations::{Operations, Role};
use switchboard_worker::outbox::Key;

use super::Doctor;
use crate::admin::URL_VARIABLE;

impl Doctor {
    pub(super) async fn admin(&mut self, operations: &Operations) {
        let tokens = operations.tokens().await;
        if tokens.as_ref().is_ok_and(Vec::is_empty) {
            return;
        }
        let tokens = self.require("admin tokens", tokens, "").unwrap_or_default();
        let key_file = &operations.config().key_file;
        if tokens.iter().any(|token| token.role != Role::Read)
            && matches!(Key::load(key_file), Ok(None))
        {
            self.warn(
                "admin server",
                "without the key, it answers 503 when asked to add an endpoint or to use a secret",
                &format!("copy {} from the worker's machine", key_file.display()),
            );
        }
        let Ok(url) = std::env::var(URL_VARIABLE) else { return };
        let url =
            self.require("admin URL", url.parse::<PublicUrl>(), &format!("correct {URL_VARIABLE}"));
        if url.is_some_and(|url| !url.is_https()) {
            self.warn("admin URL", "tokens and cookies reach it unencrypted", "give its proxy TLS");
        }
    }
}
