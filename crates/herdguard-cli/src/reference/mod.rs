//! `herdguard completions`, `man` and `schema`. The binary prints these itself, so that every kind
//! of package has them and they match its version.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::output::{self, Exit};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will load them
    shell: Shell,
}

pub fn completions(args: CompletionsArgs, mut root: Command) -> ExitCode {
    // The generator panics if its writer fails, as stdout does when its pipe is closed.
    let mut script = Vec::new();
    let name = root.get_name().to_owned();
    clap_complete::generate(args.shell, &mut root, name, &mut script);
    output::result(Exit::Clean, |out| out.write_all(&script)).into()
}

/// One page holds every command, so that there is one file to install and to search.
pub fn man(root: Command) -> ExitCode {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    output::result(Exit::Clean, |out| {
        let page = Man::new(root.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        page.render_options_section(out)?;
        root.get_subcommands().try_for_each(|command| section(command, out))
    })
    .into()
}

fn section(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    writeln!(out, ".SH \"{}\"", name.to_uppercase())?;
    let page = Man::new(command.clone());
    let mut parts = Vec::new();
    page.render_description_section(&mut parts)?;
    page.render_synopsis_section(&mut parts)?;
    page.render_options_section(&mut parts)?;
    // What would be the sections of its own page are subsections here.
    out.write_all(String::from_utf8_lossy(&parts).replace("\n.SH ", "\n.SS ").as_bytes())?;
    command.get_subcommands().try_for_each(|command| section(command, out))
}

pub fn schema() -> ExitCode {
    output::result(Exit::Clean, |out| out.write_all(herdguard_config::schema().as_bytes())).into()
}
