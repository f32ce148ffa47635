#!/usr/bin/env python3
"""Fails if top-level modules of a crate import each other in a circle.

Any path that leads through the crate's root to another top-level module is an import, whether it
is in a `use`, an expression, a type or a macro. Unit tests count as part of their module.

Exits with 1 for a circle, and with 2 for a crate that cannot be read.
"""

import argparse
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))
NOT_CODE = {"line_comment", "block_comment", "string_literal", "raw_string_literal"}
CRATE = {"crate", "$crate"}


class UnreadableCrateError(Exception):
    pass


@dataclass(frozen=True)
class Module:
    """The items of a file, or of an inline `mod`."""

    path: tuple[str, ...]
    file: Path
    body: Node


@dataclass(frozen=True)
class Reference:
    """A path as it is written. A `use` tree gives one for each of its leaves."""

    segments: tuple[str, ...]
    alias: str | None
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {'::'.join(self.segments)}"


# For each top-level module, those that it imports, with the first place where it does.
Graph = dict[str, dict[str, Reference]]


def text(node: Node) -> str:
    return (node.text or b"").decode().removeprefix("r#")


def parse(file: Path) -> Node:
    if not file.is_file():
        raise UnreadableCrateError(f"there is no {file}")
    return PARSER.parse(file.read_bytes()).root_node


def own_nodes(node: Node) -> Iterator[Node]:
    """In source order, without comments, strings and what is inside child modules."""
    for child in node.children:
        if child.type not in NOT_CODE:
            yield child
            if child.type != "mod_item":
                yield from own_nodes(child)


def attributes(item: Node) -> dict[str, str]:
    """Those above the item, each with its value if it has the form `#[name = "value"]`."""
    found = {}
    above = item.prev_named_sibling
    while above and above.type in {"attribute_item", *NOT_CODE}:
        if above.type == "attribute_item":
            attribute = above.named_children[0]
            value = attribute.child_by_field_name("value")
            found[text(attribute.children[0])] = text(value).strip('"') if value else ""
        above = above.prev_named_sibling
    return found


def modules_from(module: Module, folder: Path) -> Iterator[Module]:
    """The module and all below it. The files of its children are in `folder`."""
    yield module
    for item in own_nodes(module.body):
        if item.type != "mod_item" or not (name_node := item.child_by_field_name("name")):
            continue
        name = text(name_node)
        path, below = (*module.path, name), folder / name
        if body := item.child_by_field_name("body"):
            yield from modules_from(Module(path, module.file, body), below)
            continue
        if named := attributes(item).get("path"):
            is_inline = module.body.type != "source_file"
            file = (folder if is_inline else module.file.parent) / named
            below = file.parent
        elif not (file := below / "mod.rs").is_file():
            file = folder / f"{name}.rs"
        yield from modules_from(Module(path, file, parse(file)), below)


def references(node: Node, file: Path) -> Iterator[Reference]:
    """Reads tokens and not syntax, because the grammar leaves a macro's arguments unparsed."""
    tokens = deque(each for each in own_nodes(node) if each.child_count == 0)

    def take(word: str) -> bool:
        found = bool(tokens) and text(tokens[0]) == word
        if found:
            tokens.popleft()
        return found

    def tree(prefix: tuple[str, ...]) -> Iterator[Reference]:
        if take("{"):
            while tokens and not take("}"):
                yield from tree(prefix)
                take(",")
        elif tokens:
            token = tokens.popleft()
            segments = (*prefix, text(token))
            if take("::"):
                yield from tree(segments)
            else:
                alias = text(tokens.popleft()) if take("as") and tokens else None
                yield Reference(segments, alias, file, token.start_point.row + 1)

    while tokens:
        if text(tokens[0]) in {*CRATE, "self", "super"} or take("use"):
            yield from tree(())
        else:
            tokens.popleft()


def from_root(reference: Reference, module: Module) -> tuple[str, ...] | None:
    """The path from the crate's root, or `None` if it does not go through the root."""
    here = module.path
    rest = tuple(each for each in reference.segments if each != "self")
    if rest and rest[0] in CRATE:
        return rest[1:]
    while here and rest[:1] == ("super",):
        here, rest = here[:-1], rest[1:]
    return None if here else rest


def declared_names(module: Module) -> Iterator[str]:
    for item in module.body.named_children:
        if item.type == "use_declaration":
            yield from (each.alias or each.segments[-1] for each in references(item, module.file))
        elif name := item.child_by_field_name("name"):
            yield text(name)


def root_names(root: Module, modules: list[Module]) -> dict[str, set[str]]:
    """For each name at the root, the top-level modules behind it.

    There can be several, because a module, a function and a macro can have the same name.
    """
    owners: dict[str, set[str]] = defaultdict(set)
    for module in modules:
        owners[module.path[0]].add(module.path[0])
        for item in module.body.named_children:
            name = item.child_by_field_name("name")
            if name and "macro_export" in attributes(item):
                owners[text(name)].add(module.path[0])

    uses = [item for item in root.body.named_children if item.type == "use_declaration"]
    exports = [each for item in uses for each in references(item, root.file)]
    # One re-export can name another that comes after it.
    for export in exports * len(exports):
        path = from_root(export, root)
        if not path or path[0] not in owners:
            continue
        behind = owners[path[0]]
        if path[-1] == "*":
            inside = (module for module in modules if module.path[0] in behind)
            names = {name for module in inside for name in declared_names(module)}
            names -= {module.path[0] for module in modules}
        else:
            names = {export.alias or path[-1]}
        for each in names:
            owners[each] |= behind
    return owners


def import_graph(crate: Path) -> Graph:
    file = crate / "src/lib.rs"
    root, *modules = modules_from(Module((), file, parse(file)), file.parent)
    owners = root_names(root, modules)
    graph: Graph = {module.path[0]: {} for module in modules}
    for module in modules:
        importer = module.path[0]
        for reference in references(module.body, module.file):
            path = from_root(reference, module)
            if path == ("*",) or (path == () and reference.alias):
                # A glob of the root, or another name for it, puts every module within reach.
                imported = set(graph)
            elif path:
                imported = owners.get(path[0], set())
            else:
                continue
            for each in sorted(imported - {importer}):
                graph[importer].setdefault(each, reference)
    return graph


def circles(graph: Graph) -> Iterator[list[str]]:
    """Circles that share no import, until none is left. Each ends with its first module."""
    left = {importer: list(imported) for importer, imported in graph.items()}
    while True:
        try:
            TopologicalSorter(left).prepare()
        except CycleError as error:
            # graphlib lists each module before the one that imports it.
            circle: list[str] = error.args[1][::-1]
        else:
            return
        yield circle
        for importer, imported in pairwise(circle):
            left[importer].remove(imported)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("crates", metavar="CRATE_DIR", nargs="+", type=Path)
    status = 0
    for crate in parser.parse_args().crates:
        try:
            graph = import_graph(crate)
        except UnreadableCrateError as error:
            print(f"{crate}: cannot read the crate: {error}", file=sys.stderr)
            status = 2
            continue
        found = list(circles(graph))
        for circle in found:
            print(f"{crate}: modules import each other in a circle: {' -> '.join(circle)}")
            for importer, imported in pairwise(circle):
                print(f"  {importer} -> {imported} at {graph[importer][imported]}")
        if found:
            status = max(status, 1)
        else:
            print(f"{crate}: no circle among {len(graph)} top-level modules")
    return status


if __name__ == "__main__":
    sys.exit(main())
