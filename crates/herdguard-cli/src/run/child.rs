//! Running the command, and passing signals on to it.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

/// Gives the exit code as a shell would: 128 and the number, if a signal ended it.
pub fn supervise(mut command: Command) -> io::Result<u8> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGCHLD, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command.spawn()?;
    // Only now, so that the command inherits it if `nohup` or a shell has these ignored.
    [SIGHUP, SIGINT, SIGQUIT].into_iter().try_for_each(|signal| signals.add_signal(signal))?;
    loop {
        // The child is reaped here alone, so its id cannot pass to another process meanwhile.
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|number| 128 + number));
            return Ok(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX));
        }
        for origin in signals.wait() {
            let has_sender = origin.process.is_some_and(|process| process.pid != 0)
                || matches!(origin.cause, Cause::Sent(_));
            // The terminal has sent its Ctrl-C to the command too, and a second often means "abort".
            let typed =
                [SIGINT, SIGQUIT].contains(&origin.signal) && herdguard_os::was_typed(has_sender);
            let signal = Signal::from_named_raw(origin.signal);
            if let Some(signal) = signal.filter(|_| !typed && origin.signal != SIGCHLD) {
                // It fails only if the command has ended or changed its user.
                let _ = kill_process(Pid::from_child(&child), signal);
            }
        }
    }
}
