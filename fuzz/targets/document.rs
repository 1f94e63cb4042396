//! What the worker accepts from the state directory holds nothing dangerous.
#![no_main]

use switchboard_api::inbox::Envelope;
use switchboard_api::previews::{Job, Policy};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(job) = Job::parse(text, &Policy::from_settings(&Default::default()).unwrap()) {
        assert!(
            !job.preview.label.contains(['/', '.'])
                && !job.pull_request.head.r#ref.starts_with('-')
        );
        assert!(job.pull_request.head.clone_url.to_lowercase().starts_with("https://github.com/"));
    }
    if let Ok((envelope, _)) = Envelope::parse(text) {
        assert!(envelope.event_id.len() <= 512 && !envelope.event_id.contains(char::is_control));
    }
});
