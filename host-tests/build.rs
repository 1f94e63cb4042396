//! Builds the test guests, and marks as ignored the tests that this machine cannot run.

#[path = "../crates/host/build_guest.rs"]
mod build_guest;

fn main() {
    let inputs = ["src", "wit", "presets", "examples/custom_verifier.rs", "host-tests/guest"];
    let guest = ["-p", "switchboard-test-guest", "--lib", "--crate-type", "cdylib"];
    build_guest::build("switchboard_test_guest.wasm", &guest, &inputs);
    let example = ["-p", "switchboard-api", "--example", "custom_verifier"];
    build_guest::build("examples/custom_verifier.wasm", &example, &[]);

    // `scripts/test` lists the tools that it found or installed.
    println!("cargo::rerun-if-env-changed=SWITCHBOARD_TEST_TOOLS");
    println!("cargo::rerun-if-env-changed=SWITCHBOARD_TEST_CORPUS");
    println!("cargo::rustc-check-cfg=cfg(has, values(any()))");
    let tools = std::env::var("SWITCHBOARD_TEST_TOOLS").unwrap_or_default();
    let corpus = std::env::var_os("SWITCHBOARD_TEST_CORPUS").filter(|path| !path.is_empty());
    for name in tools.split_whitespace().chain(corpus.map(|_| "corpus")) {
        println!("cargo::rustc-cfg=has=\"{name}\"");
    }
}
