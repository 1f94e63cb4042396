//! Builds the component, so that no `.wasm` is committed and `cargo install` needs no other step.

mod build_guest;

fn main() {
    let inputs = ["src", "wit", "presets"];
    let build = |feature| {
        let cargo_args =
            ["-p", "switchboard-api", "--lib", "--crate-type", "cdylib", "--features", feature];
        build_guest::build("switchboard_api.wasm", &cargo_args, &inputs)
    };
    let hosted = build("hosted");
    std::fs::rename(&hosted, hosted.with_file_name("hosted.wasm")).expect("it was built");
    build("component");
}
