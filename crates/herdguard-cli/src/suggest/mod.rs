//! `herdguard suggest`: a configuration for the traffic that a guard, or a log, has seen.

mod names;
mod yaml;

use std::path::PathBuf;
use std::process::ExitCode;

use herdguard_config::{self as config, Overrides};
use herdguard_core::suggest::{LEAST_CALLS, LEAST_SECONDS};
use herdguard_server::wire::{Api, Suggestions};

use crate::logs::Selection;
use crate::output::{self, Exit, counted};
use crate::steer::Reach;

#[derive(clap::Args)]
pub struct Args {
    /// Logs to read, plain or gzip, or `-` for standard input [default: ask the running guard]
    #[arg(value_name = "FILE", conflicts_with_all = ["admin", "ca_file"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// The URL of an upstream, for a log that does not give it; may be repeated
    #[arg(short, long = "upstream", value_name = "NAME=URL", value_parser = name_and_url, requires = "files")]
    upstreams: Vec<(String, String)>,
    #[command(flatten)]
    reach: Reach,
}

fn name_and_url(text: &str) -> Result<(String, String), &'static str> {
    let (name, url) =
        text.split_once('=').ok_or("write it like courier=https://api.courier.example")?;
    Ok((name.to_owned(), url.to_owned()))
}

pub fn run(args: Args) -> ExitCode {
    if args.files.is_empty() {
        if args.selection.narrows() {
            return output::could_not_run("--since, --until and --match are for logs; name a file")
                .into();
        }
        if args.selection.names_fields() {
            return output::could_not_run("the flags that name fields are for logs; name a file")
                .into();
        }
        return args.reach.run(|client| Ok(print(client.suggestions()?, "a running guard")));
    }
    from_logs(&args).map_or_else(output::could_not_run, |seen| print(seen, "logs")).into()
}

fn from_logs(args: &Args) -> Result<Suggestions, String> {
    let survey = args.selection.read(&args.files, |_| {}, herdguard_logs::survey_traffic)?;
    survey.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    if survey.left_out > 0 {
        let calls = counted(survey.left_out, "call is", "calls are");
        output::note(&format!(
            "warning: {calls} left out. They give a path but no host, as the requests to your own server do, or there are too many hosts."
        ));
    }
    let api = |api: herdguard_logs::Api| Api {
        name: api.name,
        url: api.url,
        currency: api.currency.map(|currency| currency.to_string()),
        tunnels: api.tunnels,
        repeats: api.repeats,
        has_tokens: api.has_tokens,
        has_agent_loop: api.has_agent_loop,
        limits: api.traffic.suggest(),
        ..Api::default()
    };
    let mut apis: Vec<_> = survey.apis.into_iter().map(api).collect();
    add_configured_urls(&mut apis, args);
    for (name, url) in &args.upstreams {
        let is_meant = |api: &&mut Api| match &api.name {
            Some(known) => known == name,
            None => api.url.as_ref().is_none_or(|known| known == url.trim_end_matches('/')),
        };
        let api = apis.iter_mut().find(is_meant);
        let api = api.ok_or_else(|| format!("the log has no call for `--upstream {name}`"))?;
        (api.name, api.url) = (Some(name.clone()), Some(url.clone()));
    }
    Ok(Suggestions { fleet_size: 1, apis, ..Suggestions::default() })
}

/// Only in observe mode does a guard's log give an upstream's URL. Its file may have the others.
fn add_configured_urls(apis: &mut [Api], args: &Args) {
    let lacks_url = |api: &Api| api.name.is_some() && api.url.is_none();
    let Some(path) = args.reach.file().filter(|_| apis.iter().any(lacks_url)) else { return };
    let observing = Overrides { observe: true, ..Overrides::default() };
    let loaded = config::load(Some(&path), &observing, &config::process_env);
    let Ok(loaded) = loaded.inspect_err(output::config_error) else { return };
    for api in apis.iter_mut().filter(|api| lacks_url(api)) {
        let mut upstreams = loaded.config.upstreams.iter();
        if let Some(upstream) = upstreams.find(|it| Some(&it.name) == api.name.as_ref()) {
            (api.url, api.many_hosts) = (Some(upstream.display_url()), upstream.hosts.is_some());
            api.profile = Some(upstream.policy.calls.profile.name.to_owned());
        }
    }
}

fn print(mut seen: Suggestions, source: &str) -> Exit {
    if seen.apis.iter().all(|api| api.limits.calls == 0 && api.tunnels == 0) {
        return output::could_not_run(
            "too little traffic: no call has been seen, so there is nothing to suggest",
        );
    }
    let names = names::for_all(&seen.apis);
    // A host that a caller or a log has named may be one that no upstream can have.
    let mut entries = Vec::new();
    for (name, api) in names.into_iter().zip(std::mem::take(&mut seen.apis)) {
        let entry = yaml::upstream(&name, &api, seen.fleet_size);
        match config::parse(
            "suggested",
            &format!("upstreams:\n{entry}"),
            &Overrides::default(),
            &|_| None,
        ) {
            Ok(_) => entries.push((name, entry, api)),
            Err(error) => output::note(&format!("warning: {name} is left out: {error}")),
        }
    }
    if entries.is_empty() {
        return output::could_not_run("none of the hosts can be an upstream");
    }
    let those = |holds: &dyn Fn(&Api) -> bool| {
        let names: Vec<_> =
            entries.iter().filter(|it| holds(&it.2)).map(|it| it.0.as_str()).collect();
        Some(names.join(", ")).filter(|names| !names.is_empty())
    };
    if let Some(names) = those(&|api| api.url.is_none()) {
        output::note(&format!(
            "warning: the log gives no URL for {names}; write it in, or use --upstream NAME=URL"
        ));
    }
    if those(&|api| api.url.is_none() && api.name.is_none()).is_some() {
        output::note(
            "warning: all of the log's calls are taken for one API's; if it has several, read each with --match",
        );
    }
    if let Some(names) = those(&yaml::has_had_incident) {
        output::note(&format!(
            "warning: many calls to {names} repeated a failed request, so the limits leave room for an incident"
        ));
    }
    if let Some(names) = those(&|api| api.limits.rate.is_none() && api.tunnels == 0) {
        output::note(&format!(
            "note: too little traffic to suggest limits for {names}; that takes {LEAST_CALLS} calls, over at least {LEAST_SECONDS} seconds"
        ));
    }
    let has_tunnels = those(&|api| api.tunnels > 0).is_some();
    output::result(Exit::Clean, |out| {
        out.write_all(yaml::head(&seen, source, has_tunnels).as_bytes())?;
        entries.iter().try_for_each(|(_, entry, _)| out.write_all(entry.as_bytes()))
    })
}
