//! Everything that is read from the user: files, standard input and secrets.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use switchboard_api::config::{MAX_FILE_BYTES, decode};

use crate::output::{self, Output};

/// A file, or standard input for `-` or `None`.
pub fn open(path: Option<&Path>) -> Result<Box<dyn BufRead>> {
    match path.filter(|path| *path != "-") {
        Some(path) => Ok(Box::new(BufReader::new(
            File::open(path).with_context(|| format!("cannot open {}", path.display()))?,
        ))),
        None if io::stdin().is_terminal() => {
            output::note("Reading standard input; end it with Ctrl-D.");
            Ok(Box::new(io::stdin().lock()))
        }
        None => Ok(Box::new(io::stdin().lock())),
    }
}

pub fn bytes(path: Option<&Path>, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes).context("cannot read the input")?;
    ensure!(bytes.len() <= limit, "the input is too large; the limit is {limit} bytes");
    Ok(bytes)
}

pub fn text(path: Option<&Path>, limit: usize) -> Result<String> {
    Ok(decode("the input", &bytes(path, limit)?)?.to_owned())
}

/// Asks a question, and reads a line. With `--json`, standard error is kept for the error's object
/// unless a person is there.
pub fn agrees(question: &str, out: Output) -> Result<bool> {
    if !out.json || io::stdin().is_terminal() {
        output::note(question);
    }
    let mut answer = Vec::new();
    io::stdin()
        .lock()
        .take(100)
        .read_until(b'\n', &mut answer)
        .context("cannot read the answer")?;
    Ok([&b"y"[..], b"yes"].iter().any(|yes| answer.trim_ascii().eq_ignore_ascii_case(yes)))
}

/// Standard input, trimmed. On a terminal it asks, and does not show what is typed.
pub fn secret(prompt: &str) -> Result<String> {
    let stdin = io::stdin();
    let Ok(shown) = tcgetattr(&stdin) else { return Ok(text(None, MAX_FILE_BYTES)?.trim().into()) };
    let mut hidden = shown.clone();
    hidden.local_modes.remove(LocalModes::ECHO);
    tcsetattr(&stdin, OptionalActions::Now, &hidden)?;
    output::note(prompt);
    let mut line = String::new();
    let read = stdin.read_line(&mut line);
    tcsetattr(&stdin, OptionalActions::Now, &shown)?;
    Ok(read.map(|_| line.trim().into())?)
}
