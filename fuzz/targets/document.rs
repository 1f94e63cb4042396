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
    let Ok((envelope, payload)) = Envelope::parse(text) else { return };
    for (message, payload) in envelope.items(&payload).unwrap_or(vec![(envelope, payload)]) {
        assert!(message.event_id.len() <= 512 && !message.event_id.contains(char::is_control));
        assert!(message.split.is_none());
        let file = message.render(&payload, |parts| parts.concat());
        assert_eq!(Envelope::parse(&file).unwrap().0, message);
        let (content_type, _) = message.original_body(&payload);
        assert!(!content_type.contains(char::is_control));
    }
});
