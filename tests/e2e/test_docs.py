"""The manual holds together: its links, its example configurations and its runbook."""

import json
import re
import subprocess

import yaml

from harness.guard import ROOT, binary
from manual_support import PLAYED
from scraping import MONITORING

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """The file and the anchor of each relative link or image."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r"\]\(([^)\s]+)\)", text):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield ((page.parent / path).resolve() if path else page), anchor


def anchors(page):
    """As GitHub makes them, which numbers a heading that repeats."""
    names = [
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.+)", prose(page), re.M)
    ]
    return {
        f"{name}-{earlier}" if (earlier := names[:index].count(name)) else name
        for index, name in enumerate(names)
    }


def schema():
    return json.loads(subprocess.check_output([binary(), "schema"]))


def test_every_relative_link_and_anchor_resolves():
    found = [(page.name, *link) for page in PAGES for link in links(page)]
    assert any(anchor for _, _, anchor in found)
    broken = [
        f"{source}: {target.name}#{anchor}"
        for source, target, anchor in found
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_or_the_index_links_every_page():
    linked = {target for page in (README, INDEX) for target, _ in links(page)}
    assert set(PAGES) - linked - {README} == set()


def test_every_example_configuration_passes_check(tmp_path):
    ours = schema()["properties"].keys()
    # test_manual.py starts a guard from each file in the pages that it plays.
    texts = [page.read_text() for page in PAGES if page not in PLAYED]
    blocks = [code for text in texts for kind, code in FENCED.findall(text) if kind == "yaml"]
    # The docs also show scenarios and other programs' files.
    examples = [code for code in blocks if ours & yaml.safe_load(code).keys()]
    assert len(examples) >= 8
    for code in examples:
        upstream = "" if "upstreams:" in code else "upstreams: {api: https://api.example}\n"
        (tmp_path / "herdguard.yaml").write_text(code + upstream)
        env = {
            name: "https://hooks.example" if name.endswith("_URL") else f"123:{name}"
            for name in re.findall(r"\$\{(\w+)\}", code)
        }
        done = subprocess.run(
            [binary(), "check"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, code + done.stderr


def test_the_runbook_has_a_whole_entry_for_each_rule_and_prometheus_alert():
    rules = schema()["$defs"]["rules"]["properties"]
    alerts = re.findall(r"- alert: (\w+)", (MONITORING / "alerts.yaml").read_text())
    entries = re.findall(r"^### (.+)\n\n((?:.+\n)+)", prose(ROOT / "docs/runbook.md"), re.M)
    named = [name for heading, _ in entries for name in re.findall(r"`(.+?)`", heading)]
    assert sorted(named) == sorted([*rules, *alerts])
    for heading, text in entries:
        parts = re.findall(r"^- \*\*(.+?):\*\* \S", text, re.M)
        assert parts == ["Means", "The guard", "Look at", "Do"], heading
