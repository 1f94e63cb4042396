//! Turns the files in `presets/` into constants. Each request runs in a fresh instance, which would
//! otherwise have to parse its preset again.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use toml::de::{DeTable, DeValue};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=presets");
    let mut paths = Vec::new();
    for entry in fs::read_dir("presets")? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "toml"));
    paths.sort_by_key(|path| path.with_extension(""));

    // Three tables, so that the component holds only the one that it reads.
    let (mut texts, mut schemes, mut guides) = (String::new(), String::new(), String::new());
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let text = fs::read_to_string(&path)?;
        let parsed = DeTable::parse(&text).map_err(|error| format!("{}: {error}", path.display()));
        let mut scheme = parsed?.into_inner();
        let guide = scheme.remove("guide").ok_or(format!("{} has no [guide]", path.display()))?;
        writeln!(texts, "({name:?}, {text:?}),")?;
        writeln!(schemes, "({name:?}, {}),", constant(&DeValue::Table(scheme)))?;
        writeln!(guides, "({name:?}, {}),", constant(guide.get_ref()))?;
    }
    for (name, rows) in [("texts.rs", texts), ("schemes.rs", schemes), ("guides.rs", guides)] {
        fs::write(Path::new(&env::var("OUT_DIR")?).join(name), format!("&[{rows}]"))?;
    }
    Ok(())
}

/// The value as a `Constant` of `src/verify/presets.rs`.
fn constant(value: &DeValue<'_>) -> String {
    match value {
        DeValue::String(text) => format!("Constant::Text({text:?})"),
        DeValue::Integer(number) => format!("Constant::Number({number})"),
        DeValue::Boolean(flag) => format!("Constant::Flag({flag})"),
        DeValue::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| constant(item.get_ref())).collect();
            format!("Constant::List(&[{}])", items.join(", "))
        }
        DeValue::Table(table) => {
            let entries: Vec<_> = table
                .iter()
                .map(|(key, value)| format!("({:?}, {})", key.get_ref(), constant(value.get_ref())))
                .collect();
            format!("Constant::Table(&[{}])", entries.join(", "))
        }
        other => panic!("no key of a preset takes a {}", other.type_str()),
    }
}
