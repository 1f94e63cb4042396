//! No header text passes for a signature, under any preset.
#![no_main]

use std::sync::LazyLock;

use switchboard_api::Timestamp;
use switchboard_api::http::Headers;
use switchboard_api::verify::{Error, PRESETS, Scheme};

const SECRET: &str = "whsec_bm90LWluLXRoZS1kaWN0aW9uYXJ5";

static SCHEMES: LazyLock<Vec<(Scheme, Headers)>> = LazyLock::new(|| {
    let signed = |(name, _): &(&str, &str)| {
        let scheme = Scheme::preset(name).unwrap();
        let (mut headers, _) = scheme.sample("id", None, Timestamp::UNIX_EPOCH);
        scheme.sign(&["b3RoZXI"], &mut headers, b"{}", Timestamp::UNIX_EPOCH).unwrap();
        (scheme, headers)
    };
    PRESETS.iter().map(signed).collect()
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((preset, data)) = data.split_first() else { return };
    let (scheme, names) = &SCHEMES[usize::from(*preset) % SCHEMES.len()];
    let mut values = data.split(|&byte| byte == b'\n');
    let headers: Headers = names.iter().map(|(name, _)| name).zip(&mut values).collect();
    let result = scheme.verify(
        &[SECRET],
        &headers,
        values.next().unwrap_or_default(),
        Timestamp::UNIX_EPOCH,
    );
    assert!(matches!(result, Err(Error::Rejected(_))));
});
