#!/usr/bin/env python3
"""Writes docs/settings.md from the output of `herdguard schema`.

The keys, defaults and meanings come from the tables in crates/herdguard-config/src/sections. This
script adds only the order of the sections and the sentence that opens each.
"""

import argparse
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/settings.md"

Node = dict[str, Any]

HEAD = """\
# Settings

<!-- Written by scripts/settings_page.py from `herdguard schema`. Do not edit it by hand. -->

This page lists every key of `herdguard.yaml`. [Configuration](configuration.md) explains the file,
how values are written, and which setting wins. A key with no default is unset, unless its meaning
says otherwise.
"""


@dataclass(frozen=True)
class Section:
    title: str
    # The name under the schema's `$defs`. It is empty for the top level.
    definition: str
    intro: str
    # A definition whose keys this one also takes, and that are listed there.
    also_takes: str = ""
    without: tuple[str, ...] = ()


SECTIONS = [
    Section("Top level", "", "Relative paths start from the configuration file's folder."),
    Section(
        "An upstream",
        "upstream",
        "An entry of `upstreams` is a URL, or a mapping with these keys, the "
        "[keys of `defaults`](#defaults) and the [policy keys](#policy-keys). "
        "See [many hosts](hosts.md) for `hosts`, and [a shared service](service.md) for `headers`.",
        also_takes="defaults",
    ),
    Section(
        "Defaults",
        "defaults",
        "These keys are valid in `defaults` and in an upstream, as are the "
        "[policy keys](#policy-keys). See [HTTP/2](grpc.md#http2) for `protocol`, and "
        "[the proxy](proxy.md#what-the-guard-changes) for `keep_headers`.",
        also_takes="route",
    ),
    Section(
        "Policy keys",
        "route",
        "These keys are valid in `defaults`, in an upstream and in a route. See "
        "[policies](policies.md), [profiles](profiles.md), [learned limits](adaptive.md) and "
        "[observe mode](observe.md).",
        without=("name", "path", "methods", "cost"),
    ),
    Section(
        "Routes",
        "route",
        "A [route](configuration.md#routes) takes these keys and the [policy keys](#policy-keys).",
        also_takes="defaults",
    ),
    Section("`timeout`", "timeout", "The defaults [stretch](policies.md#timeouts) for slow calls."),
    Section("`retry`", "retry", "See [retries](policies.md#retries)."),
    Section("`breaker`", "breaker", "See [the breaker](policies.md#breaker)."),
    Section("`loops`", "loops", "See [the loop guard](policies.md#loop-guard)."),
    Section("`concurrency`", "concurrency", "See [policies](policies.md#rate-and-concurrency)."),
    Section("`rate` and `tokens`", "rate", "`rate: 60/s` is short for `rate: {limit: 60/s}`."),
    Section(
        "`quota`",
        "quota",
        "`quota: 100000/month` is short for `limit`, which is required, and `per`. "
        "See [quotas](quotas.md).",
    ),
    Section("`quota.overage`", "overage", "See [what counts](quotas.md#what-counts)."),
    Section(
        "`quota.usage`",
        "usage",
        "Give `url`, one of the two header keys, or both. "
        "See [the provider's own count](quotas.md#the-providers-own-count).",
    ),
    Section(
        "`spend`",
        "spend",
        "`spend: 50 USD/day` is short for `limit`, which is required, `currency` and `per`. "
        "See [spend limits](spend.md).",
    ),
    Section("`model_prices`", "model-price", "Each model has these [prices](spend.md#prices)."),
    Section("`meter`", "meter", "See [APIs that are not LLMs](spend.md#apis-that-are-not-llms)."),
    Section("`classify`", "classify", "Each [rule](configuration.md#classify) has these keys."),
    Section("`cache`", "cache", "See [the cache](cache.md)."),
    Section(
        "`fallback`", "fallback", "A name alone is short for `to`. See [fallback](fallback.md)."
    ),
    Section(
        "`each`",
        "each",
        "`each` gives [every label a limit](callers.md#give-each-label-a-limit) of its own.",
    ),
    Section(
        "An entry of `each`",
        "each-limits",
        "An entry needs a limit or `unlabelled: refuse`, and cannot have `quota.usage`. "
        "In the top-level `each`, the only limit is `spend`.",
    ),
    Section(
        "`auth`",
        "auth",
        "A token is visible ASCII, and no two may be the same. See [a shared service](service.md).",
    ),
    Section("`callers`", "caller", "Each [caller](callers.md) has these keys."),
    Section("`listen_tls`", "listen-tls", "See [listening with TLS](service.md#listen-with-tls)."),
    Section("`tls`", "tls", "The files must be readable. See [safety](proxy.md#safety)."),
    Section("`proxy`", "proxy", "See [going out](forward-proxy.md#going-out-through-a-proxy)."),
    Section(
        "`alerts`",
        "alerts",
        "[Alerts](alerts.md) describes the channels, and [detectors](detectors.md) lists the "
        "thresholds under `rules`. `slack: URL` is short for `slack.url`, and so on for each "
        "channel that needs only one key.",
    ),
    Section("`alerts.telegram`", "telegram", ""),
    Section("`alerts.slack`, `.discord` and `.alertmanager`", "hook", ""),
    Section("`alerts.webhook`", "webhook", ""),
    Section("`alerts.pagerduty`", "pagerduty", ""),
    Section("`alerts.email`", "email", ""),
]

# Definitions that repeat the keys of another, and the section that lists those keys.
LISTED_UNDER = {"condition": "classify", "total-each": "each", "total-each-limits": "each-limits"}
# The thresholds have no descriptions in the schema. docs/detectors.md lists them.
NOT_LISTED = {"rules", "upstream-alerts"}


def walk(node: Any) -> Iterator[Node]:
    """`node` and every mapping within it."""
    if isinstance(node, dict):
        yield node
        yield from walk(list(node.values()))
    elif isinstance(node, list):
        for item in node:
            yield from walk(item)


def references(key: Node) -> Iterator[str]:
    return (node["$ref"].rpartition("/")[2] for node in walk(key) if "$ref" in node)


def anchor(title: str) -> str:
    kept = (letter for letter in title.lower() if letter.isalnum() or letter in " _-")
    return "".join(kept).replace(" ", "-")


def written(value: object) -> str:
    """As it would stand in the file."""
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return value if isinstance(value, str) else json.dumps(value)


def row(name: str, key: Node, required: bool, schema: Node) -> str:
    # A route's definition has two sections, and the later one is the route's own.
    titles = {section.definition: section.title for section in SECTIONS}
    label = f"`{name}`"
    meaning = key.get("description", "")
    for reference in references(key):
        definition = schema["$defs"][reference]
        meaning = meaning or definition.get("description", "")
        if "properties" in definition and reference not in NOT_LISTED:
            # A KeyError here means that SECTIONS lacks a new section.
            label = f"[`{name}`](#{anchor(titles[LISTED_UNDER.get(reference, reference)])})"
    meaning = meaning.removesuffix(".") + "."
    if words := [f"`{word}`" for node in walk(key) for word in node.get("enum", [])]:
        meaning += f" One of {', '.join(words)}."
    default = f"`{written(key['default'])}`" if "default" in key else ""
    return f"| {label} | {'required' if required else default} | {meaning} |"


def table(section: Section, schema: Node) -> str:
    definitions = schema["$defs"]
    definition = definitions[section.definition] if section.definition else schema
    elsewhere = definitions[section.also_takes]["properties"] if section.also_takes else {}
    rows = [
        row(name, key, name in definition.get("required", []), schema)
        for name, key in definition["properties"].items()
        if name not in elsewhere and name not in section.without
    ]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def render(schema: Node) -> str:
    blocks = [HEAD.rstrip()]
    for section in SECTIONS:
        blocks += [f"## {section.title}", section.intro, table(section, schema)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a herdguard executable that is built from this checkout")
    parser.add_argument("--output", type=Path, default=PAGE, help="default: docs/settings.md")
    args = parser.parse_args()
    schema = json.loads(subprocess.check_output([args.binary, "schema"]))
    args.output.write_text(render(schema), encoding="utf-8")


if __name__ == "__main__":
    main()
