"""`completions`, `man` and `schema`, each given to a real consumer."""

import json
import re
import subprocess

import pytest
import yaml
from jsonschema import Draft202012Validator

from harness.guard import ROOT, binary

STRANGER = "qqqqqqqq"
URL = "https://api.example"
# What the reader must find in a section before it looks further in.
SIBLINGS = {
    "upstream": {"url": URL},
    "route": {"name": "all", "path": "/"},
    "quota": {"limit": 10},
    "overage": {"price": 1},
}


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def printed(*args):
    return run(binary(), *args, check=True).stdout


def commands():
    names = re.findall(r"^  ([a-z]+) ", printed("--help"), re.MULTILINE)
    assert "serve" in names
    return [name for name in names if name != "help"]


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(printed("schema"))
    Draft202012Validator.check_schema(schema)
    return schema


def sections(schema, node, name=None):
    """Each mapping with fixed keys: its keys, and a value of `node` that has a stranger in it."""
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        yield from sections(schema, schema["$defs"][name], name)
    for choice in node.get("anyOf", []):
        yield from sections(schema, choice)
    children = node.get("properties", {})
    siblings = SIBLINGS.get(name, {})
    if children:
        yield set(children), {**siblings, STRANGER: 1}
    if node.get("additionalProperties"):
        children = {"api": node["additionalProperties"]}
    for key, child in children.items():
        for keys, value in sections(schema, child):
            yield keys, {**siblings, key: value}


def test_each_section_of_the_schema_has_exactly_the_keys_that_the_reader_lists(schema, tmp_path):
    validator = Draft202012Validator(schema)
    file = tmp_path / "herdguard.yaml"
    compared = 0
    for keys, config in sections(schema, schema):
        # The reader allows `usage` only in an upstream's own quota.
        if re.search(r'"(defaults|routes|each)".*"usage"', json.dumps(config)):
            continue
        file.write_text(json.dumps({"upstreams": {"api": URL}, **config}))
        said = run(binary(), "check", file).stderr
        assert STRANGER in said, config
        listed = re.search(r"the keys here are (.*)", said)
        assert set(re.findall(r"[\w-]+", listed[1] if listed else "")) == keys, said
        assert not validator.is_valid(config)
        compared += 1
    assert compared > 50


def test_a_validator_accepts_every_example_in_the_docs(schema):
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    text = "".join(page.read_text() for page in pages)
    blocks = map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    # The docs also show scenarios and other programs' files.
    ours = {"upstreams", "defaults", "alerts", "store", "proxy", "intercept"}
    examples = [block for block in blocks if isinstance(block, dict) and ours & block.keys()]
    assert len(examples) >= 8
    for example in examples:
        Draft202012Validator(schema).validate(example)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ({"attempts": 2}, {"atempts": 2}),
        ({"backoff": "fixed"}, {"backoff": "fixd"}),
        ({"backoff": "${BACKOFF}"}, {"backoff": 3}),
        ({"base": "5s"}, {"base": 5}),
    ],
)
def test_a_validator_rejects_a_misspelt_key_or_value(schema, right, wrong):
    def is_valid(retry):
        config = {"upstreams": {"api": {"url": URL, "retry": retry}}}
        return Draft202012Validator(schema).is_valid(config)

    assert is_valid(right)
    assert not is_valid(wrong)


def test_bash_completes_a_flag_of_a_command():
    press_tab = """
        COMP_WORDS=(herdguard serve --up) COMP_CWORD=2
        _herdguard herdguard --up serve
        echo "${COMPREPLY[@]}"
    """
    done = run("bash", input=printed("completions", "bash") + press_tab)
    assert done.stdout == "--upstream\n"


@pytest.mark.parametrize("shell", ["elvish", "fish", "powershell", "zsh"])
def test_the_other_shells_completions_name_every_command(shell):
    script = printed("completions", shell)
    assert [name for name in commands() if name not in script] == []


def test_groff_renders_the_man_page_with_every_command_and_no_warning():
    done = run("groff", "-k", "-man", "-ww", "-Tutf8", "-P-cbou", input=printed("man"))
    assert (done.returncode, done.stderr) == (0, "")
    for name in [*commands(), "quota set"]:
        assert f"\nHERDGUARD {name.upper()}\n" in done.stdout
    assert "--upstream" in done.stdout
