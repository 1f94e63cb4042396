//! Builds the component, so that no `.wasm` is committed and `cargo install` needs no other step.

mod build_guest;

fn main() {
    let inputs = ["src", "wit", "presets"];
    let cargo_args =
        ["-p", "switchboard-api", "--lib", "--crate-type", "cdylib", "--features", "component"];
    build_guest::build("switchboard_api.wasm", &cargo_args, &inputs);
}
