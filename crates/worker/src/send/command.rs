//! Runs a command in bounded time and memory, whatever it does.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use switchboard_ledger::storable;

use super::reply::{Reply, is_shortage};
use super::tail::Tail;

const READ_BYTES: usize = 64 << 10;

/// A command, and what it is given.
pub(crate) struct Invocation<'a> {
    /// The program and its arguments. No shell reads them.
    pub(crate) words: &'a [String],
    /// Where it runs, and where a relative path to the program starts.
    pub(crate) directory: &'a Path,
    pub(crate) variables: &'a [(&'a str, String)],
    /// What must not appear in the output that is kept.
    pub(crate) secrets: &'a [String],
    /// Its standard input.
    pub(crate) input: &'a [u8],
    pub(crate) timeout: Duration,
}

/// The path of a program, or its bare name if it is looked up on `PATH`.
pub(crate) fn program(directory: &Path, name: &str) -> PathBuf {
    if name.contains('/') { directory.join(name) } else { name.into() }
}

pub(crate) async fn run(
    Invocation { words, directory, variables, secrets, input, timeout }: Invocation<'_>,
) -> Reply {
    let (name, program) = (&words[0], program(directory, &words[0]));
    let mut command = Command::new(&program);
    command.args(&words[1..]).current_dir(directory);
    // Our own variables hold secrets and the database's password.
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"SWITCHBOARD_") || name == "PGPASSWORD" {
            command.env_remove(name);
        }
    }
    command.envs(variables.iter().cloned());

    let mut tail = Tail::hiding(secrets);
    let reply = match tokio::time::timeout(timeout, supervise(command, input, &mut tail)).await {
        Ok(Ok(status)) => exited(status),
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound && program.is_file() => {
            Reply::failed(format!(
                "cannot run {name}: its #! line names no program; was it saved with CRLF?"
            ))
        }
        Ok(Err(error)) if is_shortage(&error) => {
            Reply::shortage(format!("cannot run {name}: {error}"))
        }
        Ok(Err(error)) => Reply::failed(format!("cannot run {name}: {error}")),
        Err(_) => Reply::timed_out(timeout),
    };
    Reply { output: storable(&tail.finish()), ..reply }
}

fn exited(status: ExitStatus) -> Reply {
    match status.code() {
        Some(0) => Reply { status: Some(0), ..Reply::default() },
        Some(code) => {
            Reply { status: Some(code as u16), ..Reply::failed(format!("exited with {code}")) }
        }
        None => {
            Reply::failed(format!("was killed by signal {}", status.signal().unwrap_or_default()))
        }
    }
}

async fn supervise(
    mut command: Command,
    input: &[u8],
    tail: &mut Tail<'_>,
) -> io::Result<ExitStatus> {
    let mut group = Group::start()?;
    command.process_group(group.id.as_raw_nonzero().get());
    let (output, writer) = io::pipe()?;
    let mut child =
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);

    let mut output = pipe::Receiver::from_owned_fd(output.into())?;

    let stdin = child.stdin.take();
    let feed = async move {
        if let Some(mut stdin) = stdin {
            // It need not read its input.
            let _ = stdin.write_all(input).await;
        }
    };
    let mut buffer = vec![0; READ_BYTES];
    let collect = async {
        while let Ok(read @ 1..) = output.read(&mut buffer).await {
            tail.push(&buffer[..read]);
        }
    };
    let status = tokio::select! {
        status = child.wait() => status?,
        _ = async { tokio::join!(feed, collect, std::future::pending::<()>()) } => unreachable!(),
    };
    // What it started may live on, as a preview's server does, and may hold the pipe open. So take
    // what is in the pipe now, and do not wait for its end.
    group.release().await;
    for _ in 0..16 {
        let Ok(read @ 1..) = rustix::io::read(&output, &mut buffer[..]) else { break };
        tail.push(&buffer[..read]);
    }
    Ok(status)
}

/// A process group that is killed unless it is released: at a timeout, a lost lease or shutdown,
/// and also if the worker itself is killed, or the command would run on beside its own retry.
struct Group {
    id: Pid,
    /// The group's leader. It waits on a pipe from us, which closes however we end.
    watcher: Child,
}

impl Group {
    fn start() -> io::Result<Self> {
        let mut watcher = Command::new("/bin/sh");
        watcher
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .env_clear()
            .process_group(0);
        let watcher =
            watcher.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let id = watcher
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .ok_or(io::ErrorKind::Interrupted)?;
        Ok(Self { id, watcher })
    }

    async fn release(&mut self) {
        let _ = self.watcher.kill().await;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Until the watcher has been reaped, its id cannot be anyone else's.
        if self.watcher.id().is_some() {
            let _ = kill_process_group(self.id, Signal::KILL);
        }
    }
}
