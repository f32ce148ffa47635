//! What a file's name says: that it is a test, or in a language that cannot be audited.

use std::path::Path;

use crate::text::words;

const TEST_FOLDERS: &[&str] = &[
    "test",
    "tests",
    "__tests__",
    "__mocks__",
    "testdata",
    "testing",
    "e2e",
    "fixtures",
    "acceptance",
];

/// Whether a path within a project is that of test code.
pub fn is_test(path: &Path) -> bool {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let in_tests = |folder: &std::ffi::OsStr| {
        let folder = folder.to_string_lossy();
        TEST_FOLDERS.contains(&&*folder)
            || words(&folder).last().is_some_and(|word| word == "tests")
    };
    path.parent().is_some_and(|folders| folders.iter().any(in_tests))
        || name.starts_with("test_")
        || matches!(&*name, "conftest" | "test" | "tests")
        || ["_test", "_tests", ".test", ".spec", "-test", ".cy"]
            .iter()
            .any(|end| name.ends_with(end))
}

/// The language of a source file that the audit has no rules for.
pub fn unread_language(path: &Path) -> Option<&'static str> {
    Some(match &*path.extension()?.to_string_lossy().to_ascii_lowercase() {
        "java" => "Java",
        "kt" | "kts" => "Kotlin",
        "scala" => "Scala",
        "groovy" => "Groovy",
        "clj" | "cljs" => "Clojure",
        "cs" => "C#",
        "fs" => "F#",
        "vb" => "Visual Basic",
        "rb" => "Ruby",
        "php" => "PHP",
        "rs" => "Rust",
        "c" | "h" => "C",
        "cc" | "cpp" | "cxx" | "hpp" => "C++",
        "m" | "mm" => "Objective-C",
        "swift" => "Swift",
        "dart" => "Dart",
        "ex" | "exs" => "Elixir",
        "erl" => "Erlang",
        "hs" => "Haskell",
        "ml" => "OCaml",
        "lua" => "Lua",
        "pl" | "pm" => "Perl",
        "r" => "R",
        "jl" => "Julia",
        "zig" => "Zig",
        "sh" | "bash" | "zsh" => "shell",
        "ps1" | "psm1" => "PowerShell",
        "vue" => "Vue",
        "svelte" => "Svelte",
        "astro" => "Astro",
        "coffee" => "CoffeeScript",
        "ipynb" => "Jupyter",
        "tf" => "Terraform",
        _ => return None,
    })
}
