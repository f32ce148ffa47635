//! The thread that writes the access log. Only it ever waits for a disk or a pipe.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use herdguard_config::AccessLogTarget;
use tracing::error;

use super::line::Line;
use super::queue::{Queue, Switch, Work};

/// Lines gather for this long, so that a busy guard does not wake the thread for each.
const GATHER: Duration = Duration::from_millis(5);

/// Linux's `PIPE_BUF`. A pipe may mix a longer write with another process's, and over a restart two
/// guards write to the same log.
const ATOMIC_WRITE: usize = 4096;

pub fn open(target: &AccessLogTarget) -> Result<File, String> {
    match target {
        // A descriptor of its own has no buffer, which would hide how much a failed write took.
        AccessLogTarget::Stdout => (io::stdout().as_fd().try_clone_to_owned().map(File::from))
            .map_err(|cause| format!("cannot write the access log to stdout: {cause}")),
        AccessLogTarget::File(path) => {
            (OpenOptions::new().append(true).create(true).mode(0o640).open(path))
                .map_err(|cause| format!("cannot open the access log {}: {cause}", path.display()))
        }
    }
}

pub fn run(queue: &Queue, file: Option<File>) {
    let mut output = file.map(Output::new);
    loop {
        let Work { lines, switch, stop } = queue.take();
        if let Some(Switch::To(target)) = &switch {
            match (open(target), &mut output) {
                // It may be the same file, with the same torn line at its end.
                (Ok(file), Some(output)) => {
                    output.torn &= file.metadata().is_ok_and(|file| file.len() > 0);
                    output.sink = file;
                }
                (Ok(file), None) => output = Some(Output::new(file)),
                (Err(why), Some(_)) => error!("{why}; still writing to the one that was open"),
                (Err(why), None) => error!("{why}; mend that and reload"),
            }
        }
        if !lines.is_empty() {
            let written = match &mut output {
                Some(output) => output.write(&encode(&lines)),
                None => Err((lines.len(), io::Error::other("it is not open"))),
            };
            if let Err((lost, cause)) = written {
                queue.lose(lost, cause);
            }
        }
        if stop {
            return;
        }
        if let Some(Switch::Off) = switch {
            output = None;
        }
        std::thread::sleep(GATHER);
    }
}

fn encode(lines: &[Line]) -> Vec<u8> {
    let mut text = Vec::new();
    for line in lines {
        // Strings and numbers, written to memory, cannot fail.
        let _ = serde_json::to_writer(&mut text, line);
        text.push(b'\n');
    }
    text
}

/// As many whole lines as fit in an atomic write, and at least one.
fn next_write(text: &[u8]) -> &[u8] {
    let mut length = 0;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if length > 0 && length + line.len() > ATOMIC_WRITE {
            break;
        }
        length += line.len();
    }
    &text[..length]
}

struct Output<W> {
    sink: W,
    /// A write broke off within a line, which must not spoil the next one too.
    torn: bool,
}

impl<W: Write> Output<W> {
    fn new(sink: W) -> Self {
        Self { sink, torn: false }
    }

    /// An error comes with the number of lines that were lost.
    fn write(&mut self, mut text: &[u8]) -> Result<(), (usize, io::Error)> {
        let lost = |text: &[u8], cause| (text.iter().filter(|&&byte| byte == b'\n').count(), cause);
        if self.torn {
            self.sink.write_all(b"\n").map_err(|cause| lost(text, cause))?;
            self.torn = false;
        }
        while !text.is_empty() {
            match self.sink.write(next_write(text)) {
                Ok(0) => return Err(lost(text, ErrorKind::WriteZero.into())),
                Ok(taken) => {
                    self.torn = text[taken - 1] != b'\n';
                    text = &text[taken..];
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(lost(text, cause)),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_whole_lines_that_a_pipe_keeps_together() {
        let line = |length: usize| "x".repeat(length - 1) + "\n";
        assert_eq!(next_write(line(1000).repeat(9).as_bytes()).len(), 4000);
        assert_eq!(next_write(line(5000).repeat(2).as_bytes()).len(), 5000);
    }

    #[test]
    fn a_full_disk_costs_the_lines_that_did_not_fit_and_none_after_them() {
        let (mut before, mut after) = ([0; 6], [0; 6]);
        let mut output = Output::new(&mut before[..]);
        assert_eq!(output.write(b"one\ntwo\nthree\n").unwrap_err().0, 2);
        output.sink = &mut after[..];
        output.write(b"four\n").unwrap();
        assert_eq!([before, after].concat(), b"one\ntw\nfour\n");
    }
}
