//! What the crate promises: its public items, and what its minimal build leaves out.
#![cfg(test)]

use std::fs;
use std::process::Command;

use syn::{Attribute, Fields, ImplItem, Item, UseTree, Visibility};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn sources() -> Vec<Vec<Item>> {
    let api = fs::read_dir(format!("{ROOT}/src/api")).unwrap();
    let mut paths: Vec<_> = api.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.insert(0, format!("{ROOT}/src/lib.rs").into());
    let parse = |path| syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap().items;
    paths.iter().map(parse).collect()
}

/// Also drops the item's doc comments, which may change freely.
fn is_public(visibility: &Visibility, attributes: &mut Vec<Attribute>) -> bool {
    let hidden =
        attributes.iter().any(|it| it.path().is_ident("doc") && it.meta.require_list().is_ok());
    attributes.retain(|attribute| !attribute.path().is_ident("doc"));
    matches!(visibility, Visibility::Public(_)) && !hidden
}

fn print(items: Vec<Item>) -> String {
    prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items })
}

/// The public items of one file, without bodies or private fields.
fn listing(mut items: Vec<Item>) -> String {
    let private: Vec<_> = (items.iter())
        .filter_map(|item| match item {
            Item::Struct(it) if !matches!(it.vis, Visibility::Public(_)) => Some(it.ident.clone()),
            _ => None,
        })
        .collect();
    items.retain_mut(|item| match item {
        Item::Struct(it) => {
            let open = it.fields.iter().any(|field| matches!(field.vis, Visibility::Public(_)));
            assert!(!open, "{} has a public field", it.ident);
            it.fields = Fields::Unit;
            is_public(&it.vis, &mut it.attrs)
        }
        Item::Enum(it) => {
            it.variants.iter_mut().for_each(|variant| _ = is_public(&it.vis, &mut variant.attrs));
            is_public(&it.vis, &mut it.attrs)
        }
        Item::Impl(it) => {
            is_public(&Visibility::Inherited, &mut it.attrs);
            let of_trait = it.trait_.is_some();
            it.items.retain_mut(|member| match member {
                ImplItem::Fn(function) => {
                    function.block.stmts.clear();
                    is_public(&function.vis, &mut function.attrs)
                }
                ImplItem::Const(constant) => is_public(&constant.vis, &mut constant.attrs),
                _ => true,
            });
            let on_private = matches!(&*it.self_ty, syn::Type::Path(own)
                if private.contains(&own.path.segments[0].ident));
            !on_private && (of_trait || !it.items.is_empty())
        }
        Item::Const(it) => is_public(&it.vis, &mut it.attrs),
        Item::Fn(it) => is_public(&it.vis, &mut it.attrs),
        Item::Mod(it) => is_public(&it.vis, &mut it.attrs),
        Item::Trait(it) => is_public(&it.vis, &mut it.attrs),
        Item::Type(it) => is_public(&it.vis, &mut it.attrs),
        Item::Use(it) => is_public(&it.vis, &mut it.attrs),
        _ => true,
    });
    print(items)
}

/// The names that a `use` takes from an internal crate.
fn internal_names(tree: &UseTree, inside: bool) -> Vec<String> {
    match tree {
        UseTree::Path(path) => {
            let internal = INTERNAL.iter().any(|name| path.ident == name);
            internal_names(&path.tree, inside || internal)
        }
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| internal_names(tree, inside)).collect()
        }
        UseTree::Name(name) if inside => vec![name.ident.to_string()],
        UseTree::Rename(name) if inside => vec![name.rename.to_string()],
        _ => Vec::new(),
    }
}

const INTERNAL: [&str; 6] =
    ["herdguard_config", "herdguard_core", "herdguard_runtime", "config", "driver", "store"];

#[test]
fn the_public_api_is_unchanged() {
    insta::assert_snapshot!(sources().into_iter().map(listing).collect::<String>());
}

#[test]
fn no_internal_type_shows_in_the_public_api() {
    for mut items in sources() {
        // A variant may share its name with an internal type.
        for item in &mut items {
            let Item::Enum(it) = item else { continue };
            it.variants.iter_mut().for_each(|variant| variant.ident = it.ident.clone());
        }
        let names: Vec<_> = (items.iter())
            .flat_map(|item| match item {
                Item::Use(it) => internal_names(&it.tree, false),
                _ => Vec::new(),
            })
            .collect();
        let listing = listing(items);
        for path in listing.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
            let is_type = path.starts_with(char::is_uppercase);
            let named = is_type && names.iter().any(|name| path.split("::").next() == Some(name));
            let by_path = INTERNAL.iter().any(|module| path.contains(&format!("{module}::")));
            assert!(!named && !by_path, "{path} is internal");
        }
    }
}

#[test]
fn public_types_can_cross_threads() {
    use herdguard::*;
    fn check<T: Send + Sync + Unpin + std::fmt::Debug + 'static>() {}
    check::<(Builder, Call, Config, Error<()>, Guard, Guards, Reason, Refusal, SetupError)>();
    fn send(_: impl Send) {}
    send(async { Guard::builder("a").start().await.unwrap().shutdown().await });
    send(async { Config::from_yaml("").unwrap().start().await.unwrap().shutdown().await });
    #[cfg(feature = "tower")]
    check::<(Body, GuardLayer, Guarded<()>)>();
    #[cfg(feature = "reqwest")]
    check::<GuardMiddleware>();
}

#[test]
fn only_the_store_features_bring_in_sqlite_redis_or_tls() {
    let heavy = |features: &str| {
        let args = "tree --offline -p herdguard -e normal --prefix none --no-default-features -F";
        let mut cargo = Command::new(env!("CARGO"));
        let tree = cargo.current_dir(ROOT).args(args.split(' ')).arg(features).output().unwrap();
        assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
        let tree = String::from_utf8(tree.stdout).unwrap();
        let names: Vec<_> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
        let has = |word: &&str| names.iter().any(|name| name.contains(word));
        ["sqlite", "redis", "tls", "ssl", "aws-lc"].into_iter().filter(has).collect::<Vec<_>>()
    };
    assert_eq!(heavy(""), [""; 0]);
    assert_eq!(heavy("tower,reqwest"), [""; 0]);
    assert_eq!(heavy("sqlite"), ["sqlite"]);
    assert!(heavy("redis").starts_with(&["redis", "tls"]));
}
