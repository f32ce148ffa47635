//! Starting this guard's own replacement, which so has its user, sandbox and environment.

use std::env;
use std::process::Command;

use tracing::error;

/// Runs the same command line with `--replace`, from the binary that is now at the same path.
///
/// The shell ends at once, which makes the new guard a child of the service manager. As a child of
/// this process, its death would go unnoticed for as long as this one drains.
pub fn respawn() {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#""$@" --replace &"#, "sh"]);
    command.args(env::args_os().filter(|argument| argument != "--replace"));
    tokio::task::spawn_blocking(move || match command.status() {
        Ok(status) if status.success() => {}
        Ok(status) => error!("cannot start a replacement: /bin/sh ended with {status}"),
        Err(error) => error!("cannot start a replacement with /bin/sh: {error}"),
    });
}
