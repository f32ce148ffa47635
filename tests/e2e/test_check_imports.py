"""`scripts/check_imports.py` finds a circle however its imports are written, and invents none."""

import subprocess
import sys

import pytest

from harness.guard import ROOT

LIB = """
mod a;
mod b;
pub use Renamed as Again;
pub use b::{Exported, inner::{self, Deep as Renamed}};
pub use self::b::inner::*;
pub use std::time::Duration;
pub struct AtRoot;
"""
# `b` imports `a`, so any import of `b` in `a` closes a circle.
CRATE = {
    "lib.rs": LIB,
    "a.rs": "",
    "b/mod.rs": "pub mod inner;\nuse crate::a::A;\n#[macro_export]\nmacro_rules! say { () => {} }",
    "b/inner.rs": "pub struct Deep;\npub fn globbed() {}",
}


def check(folder, files, crates=("demo",)):
    for name, source in files.items():
        file = folder / "demo/src" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    command = [sys.executable, ROOT / "scripts/check_imports.py", *crates]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    "source",
    [
        "use crate::b;",
        "use crate::{a::{X, Y as Z}, /* and */ b::{self, B}};",
        "use {std::fmt, crate::b::B};",
        "fn f() -> Vec<crate::b::B> { todo!() }",
        'fn f() { println!("{:?}", vec![crate::b::make::<u8>()]); }',
        "macro_rules! make { () => { $crate::b::make() }; }",
        "use super::b::B;",
        "mod tests { use super::super::b::B; }",
        "use crate::Exported;",
        "use super::Renamed;",
        "use crate::Again;",
        "use crate::inner::Deep;",
        "fn f() { crate::globbed() }",
        "fn f() { crate::say!() }",
        "use super::*;",
        "use crate as root;",
    ],
)
def test_an_import_closes_the_circle(tmp_path, source):
    done = check(tmp_path, {**CRATE, "a.rs": f"\n\n{source}"})
    assert done.returncode == 1, done.stderr
    assert "a -> b at demo/src/a.rs:3: " in done.stdout
    assert "b -> a at demo/src/b/mod.rs:2: crate::a::A" in done.stdout


@pytest.mark.parametrize(
    "source",
    [
        "/// See [`crate::b`].\nfn f() {} // crate::b::B",
        'const S: [&str; 2] = ["crate::b::B", r#"crate::b"#];',
        "mod b {}\nmod tests { use super::*; use super::b::B; }",
        "use other::b::B;",
        "use crate::{AtRoot, Duration, a::A};",
        "pub(crate) struct A { pub(super) b: u8 }",
    ],
)
def test_what_only_looks_like_an_import_passes(tmp_path, source):
    done = check(tmp_path, {**CRATE, "a.rs": source})
    assert (done.returncode, done.stdout) == (0, "demo: no circle among 2 top-level modules\n")


def test_a_longer_circle_is_followed_through_nested_files(tmp_path):
    files = {
        "lib.rs": "mod a; mod b; mod c { use super::a::A; } mod apart { use crate::a; }",
        "a.rs": "mod child;",
        "a/child.rs": "use super::super::b::B;",
        "b.rs": '#[path = "b_tests.rs"]\n#[cfg(test)]\nmod tests;',
        "b_tests.rs": "use crate::{\n    b::B,\n    c::C,\n};",
    }
    done = check(tmp_path, files)
    assert done.returncode == 1
    assert sorted(done.stdout.splitlines()[1:]) == [
        "  a -> b at demo/src/a/child.rs:1: super::super::b::B",
        "  b -> c at demo/src/b_tests.rs:3: crate::c::C",
        "  c -> a at demo/src/lib.rs:1: super::a::A",
    ]


def test_a_missing_crate_is_an_error_though_the_others_pass(tmp_path):
    done = check(tmp_path, CRATE, ["absent", "demo"])
    assert done.returncode == 2
    assert done.stderr == "absent: cannot read the crate: there is no absent/src/lib.rs\n"


def test_a_missing_module_is_an_error(tmp_path):
    done = check(tmp_path, {"lib.rs": "mod gone;"})
    assert done.returncode == 2
    assert "there is no demo/src/gone.rs" in done.stderr
