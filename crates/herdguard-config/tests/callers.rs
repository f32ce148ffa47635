//! Who may call: `auth`, `callers`, `listen_tls`, `headers`, and secrets that are kept in files.
#![cfg(test)]

use std::fs;
use std::process::Command;

use herdguard_config::{self as config, ConfigError, Loaded, Overrides, Secret};
use herdguard_core::policy::Priority;
use tempfile::TempDir;

const UPSTREAMS: &str = "upstreams: {courier: https://a.example, maps: https://b.example}";

fn parse(top: &str) -> Result<Loaded, ConfigError> {
    config::parse("test.yaml", &format!("{top}\n{UPSTREAMS}"), &Overrides::default(), &|_| None)
}

#[track_caller]
fn assert_mistake(result: Result<Loaded, ConfigError>, words: &str) {
    let error = result.err().unwrap_or_else(|| panic!("no mistake with `{words}`"));
    assert_eq!(error.mistakes().len(), 1, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[track_caller]
fn warnings(top: &str) -> Vec<&'static str> {
    parse(top).unwrap().warnings.iter().map(|warning| warning.rule).collect()
}

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn parse_in(folder: &TempDir, text: &str) -> Result<Loaded, ConfigError> {
    let file = folder.path().join("herdguard.yaml");
    config::parse(file.to_str().unwrap(), text, &Overrides::default(), &|_| None)
}

#[test]
fn a_caller_has_a_token_a_priority_and_upstreams() {
    let text = "auth: {token: t, admin_token: a}\ncallers:\n  \
                checkout: {token: c, priority: High}\n  batch: {token: b, upstreams: courier}\n  \
                cron:\n  default: {priority: low}";
    let Loaded { config, warnings } = parse(text).unwrap();
    assert_eq!(warnings, []);
    assert_eq!(
        (config.token, config.admin_token),
        (Some(Secret::new("t")), Some(Secret::new("a")))
    );
    let [checkout, batch, cron] = &config.callers.listed[..] else { panic!() };
    assert_eq!((&checkout.token, checkout.priority), (&Some(Secret::new("c")), Priority::High));
    assert!(checkout.may_call("maps") && batch.may_call("courier") && !batch.may_call("maps"));
    assert_eq!((&cron.token, cron.priority), (&None, Priority::Normal));
    assert_eq!(config.callers.default.priority, Priority::Low);
}

#[test]
fn a_wrong_caller_is_named() {
    for (top, words) in [
        (
            "callers: {a: {upstreams: [curier]}}",
            "`curier` is not an upstream; did you mean `courier`",
        ),
        ("callers: {default: {upstreams: [zzz]}}", "`zzz` is not an upstream"),
        ("callers: {a: {priority: hihg}}", "did you mean `high`?"),
        ("callers: {a: {priorty: high}}", "did you mean `priority`?"),
        ("callers: {a: {rate: 5/s}}", "`each: {caller: {rate: …}}`"),
        ("callers: {'a b': {}}", "is not a valid name"),
        ("callers: {a: {token: 'x y'}}", "cannot be sent in a header"),
        ("callers: {default: {token: x}}", "set `auth.token`"),
        ("callers: {a: {token: x}, b: {token: x}}", "the same as that of `a`"),
        ("auth: {token: x}\ncallers: {a: {token: x}}", "the same as `auth.token`"),
        ("auth: {admin_token: x}\ncallers: {a: {token: x}}", "the same as `auth.admin_token`"),
        ("auth: {token: x, admin_token: x}", "the same as `auth.token`"),
        ("auth: {}", "`token` is missing"),
    ] {
        assert_mistake(parse(top), words);
    }
    let many: Vec<_> = (0..1001).map(|number| format!("c{number}: {{}}")).collect();
    assert_mistake(parse(&format!("callers: {{{}}}", many.join(", "))), "at most 1000");
}

#[test]
fn a_public_listener_needs_a_token_for_every_call() {
    let public = |top: &str| parse(&format!("listen: 0.0.0.0:80\n{top}"));
    let closed = "callers: {a: {token: x}, default: {upstreams: []}}";
    for top in ["auth: {token: t, admin_token: a}", "auth: none", closed] {
        public(top).unwrap();
    }
    for callers in [
        "{}",
        "{a: {token: x}}",
        "{default: {upstreams: []}}",
        "{a: {token: x}, anyone: {}, default: {upstreams: []}}",
    ] {
        let top = format!("auth: {{admin_token: a}}\ncallers: {callers}");
        assert_mistake(public(&top), "a call needs no token");
    }
    parse("admin: 0.0.0.0:81\nauth: {admin_token: a}").unwrap();
    assert_mistake(parse(&format!("admin: 0.0.0.0:81\n{closed}")), "`auth` is not set");
}

#[test]
fn what_no_token_enforces_draws_a_warning() {
    let unenforced = ["unenforced-caller"];
    assert_eq!(warnings("callers: {a: {upstreams: [maps]}}"), unenforced);
    assert_eq!(warnings("callers: {a: {priority: low}}"), unenforced);
    assert_eq!(warnings("callers: {a: {priority: normal}, default: {priority: high}}"), unenforced);
    assert_eq!(warnings("callers: {a: {token: x}, b: {token: y}}"), ["open-admin"]);
    for top in [
        "callers: {a: {priority: high}, default: {priority: low, upstreams: [maps]}}",
        "auth: {admin_token: a}\ncallers: {a: {token: x, priority: low}}",
        "auth: {token: t}",
    ] {
        assert!(warnings(top).is_empty(), "{top}");
    }
}

#[test]
fn an_operator_needs_only_the_part_that_a_command_reads() {
    let both = "auth: {token: '${T}', admin_token: '${A}'}\n\
                listen_tls: {cert_file: cert.pem, key_file: absent.pem}";
    let files = [("both", both.as_bytes()), ("lone", b"auth: {token: t}"), ("cert.pem", b"")];
    let folder = folder_with(&files);
    let (both, lone) = (folder.path().join("both"), folder.path().join("lone"));
    let only = |set: &'static str| move |name: &str| (name == set).then(|| set.to_lowercase());
    assert_eq!(config::load_admin_token(&both, &only("A")), Ok(Some(Secret::new("a"))));
    assert_eq!(config::load_caller_token(&both, &only("T")), Ok(Some(Secret::new("t"))));
    assert_eq!(config::load_admin_token(&lone, &|_| None), Ok(Some(Secret::new("t"))));
    assert_eq!(config::load_listen_tls(&both, &|_| None), Ok(Some(folder.path().join("cert.pem"))));
    assert_eq!(config::load_listen_tls(&lone, &|_| None), Ok(None));
}

#[test]
fn listen_tls_needs_two_readable_files() {
    let folder = folder_with(&[("c.pem", b""), ("k.pem", b"")]);
    let with = |files: &str| parse_in(&folder, &format!("listen_tls: {files}\n{UPSTREAMS}"));
    let tls = with("{cert_file: c.pem, key_file: k.pem}").unwrap().config.listen_tls.unwrap();
    assert_eq!([tls.cert_file, tls.key_file], ["c.pem", "k.pem"].map(|it| folder.path().join(it)));
    assert_mistake(with("{cert_file: c.pem}"), "`key_file` is missing");
    assert_mistake(with("{cert_file: c.pem, key_file: x.pem}"), "`x.pem` cannot be read");
    assert_mistake(with("{cert_file: c.pem, key_file: -----BEGIN KEY}"), "not its contents");
}

#[test]
fn headers_are_for_one_upstream_and_never_the_guards_own() {
    let folder = folder_with(&[]);
    let with = |headers: &str| {
        parse_in(&folder, &format!("upstreams: {{a: {{url: https://a, headers: {headers}}}}}"))
    };
    let loaded = with("{X-Key: hunter2}").unwrap();
    assert_eq!(loaded.config.upstreams[0].headers["x-key"], "hunter2");
    assert!(!format!("{loaded:?}").contains("hunter2"));
    assert!(loaded.warnings.is_empty());
    assert_eq!(with("{X-Key: Bearer $KEY}").unwrap().warnings[0].rule, "bare-variable");
    assert_mistake(parse_in(&folder, "upstreams: {a: 'https://*.a.example'}"), "write `hosts: [");
    for headers in ["{Host: b}", "{Herdguard-Tenant: b}", "{Content-Length: 1}"] {
        assert_mistake(with(headers), "is for the guard to set");
    }
    assert_mistake(parse("defaults: {headers: {X-Key: k}}"), "would send a key to every API");
}

const KEY_FROM_FILE: &str =
    "upstreams: {a: {url: https://a, headers: {Authorization: 'Bearer ${file:a.key}'}}}";

#[test]
fn a_secret_file_reads_the_same_however_it_was_saved() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter("\u{feff}k${A}\r\n".encode_utf16().flat_map(unit))
    };
    let (little, big) = (utf16(u16::to_le_bytes), utf16(u16::to_be_bytes));
    for bytes in
        [&b"k${A}"[..], b"k${A}\n", b"\n k${A} \r\n\r\n", b"\xef\xbb\xbfk${A}", &little, &big]
    {
        let loaded = parse_in(&folder_with(&[("a.key", bytes)]), KEY_FROM_FILE).unwrap();
        assert_eq!(loaded.config.upstreams[0].headers["authorization"], "Bearer k${A}");
    }
}

#[test]
fn each_load_reads_a_secret_file_again() {
    let folder = folder_with(&[]);
    for token in ["old", "new"] {
        fs::write(folder.path().join("token"), token).unwrap();
        let loaded = parse_in(&folder, &format!("auth:\n  token: ${{file:token}}\n{UPSTREAMS}"));
        assert_eq!(loaded.unwrap().config.token, Some(Secret::new(token)));
    }
}

#[test]
fn a_bad_secret_file_is_named_and_never_quoted() {
    let large = b"hunter2".repeat(5000);
    for (bytes, words) in [
        (&b" \n"[..], "a.key is empty"),
        (b"hunter2\nhunter2\n", "a.key has more than one line"),
        (b"hunter2\xff", "a.key is not plain text"),
        (b"hunter2\0", "a.key is not plain text"),
        (&large, "a.key is larger than"),
    ] {
        let result = parse_in(&folder_with(&[("a.key", bytes)]), KEY_FROM_FILE);
        assert!(!format!("{result:?}").contains("hunter2"));
        assert_mistake(result, words);
    }
    let folder = folder_with(&[]);
    assert_mistake(parse_in(&folder, KEY_FROM_FILE), "a.key cannot be read");
    if cfg!(unix) {
        assert!(
            Command::new("mkfifo").arg(folder.path().join("a.key")).status().unwrap().success()
        );
        assert_mistake(parse_in(&folder, KEY_FROM_FILE), "a.key cannot be read: not a file");
    }
}
