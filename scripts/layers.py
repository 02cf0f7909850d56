#!/usr/bin/env python3
"""Checks that the modules of each crate depend on each other in one direction.

A module may use only those that `lib.rs` or its `mod.rs` declares before it, and no files may
import each other in a circle. Unit tests and plain re-exports are left out.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

NO_CODE = re.compile(
    r"""//[^\n]*|'\\?"'|r\#".*?"\#|"(?:\\.|[^"\\])*"|\#\[cfg\(test\)\]\s*mod\ \w+\ \{.*""",
    re.DOTALL,
)
RE_EXPORT = re.compile(r"\bpub(?:\([^)]*\))? use [^;]+;")

Name = tuple[str, ...]


@dataclass
class Module:
    file: Path
    code: str
    children: list[str]


def load(file: Path, name: Name) -> Iterator[tuple[Name, Module]]:
    """Yields the module in `file`, and every module below it."""
    code = NO_CODE.sub("", file.read_text())
    children = re.findall(r"\bmod (\w+);", re.sub(r"#\[cfg\(test\)\]\s*mod \w+;", "", code))
    yield name, Module(file, code, children)
    folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
    for child in children:
        flat = folder / f"{child}.rs"
        yield from load(flat if flat.exists() else folder / child / "mod.rs", (*name, child))


def expand(tree: str) -> Iterator[Name]:
    """Yields each path of a tree such as `a::{b, c::{d, e}}`."""
    open_paths: list[Name] = [()]
    path: Name = ()
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            open_paths.append(path)
        elif token in ",}":
            if path != open_paths[-1]:
                yield path
            if token == "}":
                open_paths.pop()
            path = open_paths[-1]
        else:
            path = (*path, token)


def imports(module: Module) -> Iterator[Name]:
    for tree in re.findall(r"\buse ([^;<]+);", module.code):
        yield from expand(tree)


def resolve(modules: dict[Name, Module], name: Name, path: Name) -> Name:
    """Gives the module that defines `path`, as it is written in the module `name`."""
    for index, word in enumerate(path):
        if word == "crate":
            name = ()
        elif word == "super":
            name = name[:-1]
        elif word in modules[name].children:
            name = (*name, word)
        elif word != "self":
            found = [other for other in imports(modules[name]) if other[-1] == word]
            passed_on = found and index > 0 and found[0] != path
            return resolve(modules, name, found[0]) if passed_on else name
    return name


def used(modules: dict[Name, Module], name: Name) -> set[Name]:
    """Gives the other modules whose items the module `name` mentions."""
    module = modules[name]
    code = RE_EXPORT.sub("", module.code)
    words = set(re.findall(r"\w+", code))
    starts = "|".join(["crate", "super", *module.children])
    inline = re.findall(rf"(?<![\w:])(?:{starts})(?:::\w+)+", re.sub(r"\buse [^;<]+;", "", code))
    paths = [path for path in imports(module) if path[-1] in words]
    paths += [tuple(path.split("::")) for path in inline]
    return {resolve(modules, name, path) for path in paths} - {name}


def faults(modules: dict[Name, Module]) -> Iterator[str]:
    graph = {name: used(modules, name) for name in modules}
    for name, targets in graph.items():
        for target in targets:
            for depth, (ours, theirs) in enumerate(zip(name, target, strict=False)):
                if ours != theirs:
                    order = modules[name[:depth]].children
                    if order.index(theirs) > order.index(ours):
                        yield f"{modules[name].file}: `{ours}` uses `{theirs}`, which comes later"
                    break
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield "a circle: " + " is used by ".join(str(modules[name].file) for name in error.args[1])


def main() -> int:
    found: set[str] = set()
    crates = [path.parent for path in [*Path().glob("*/src"), *Path().glob("bindings/*/src")]]
    # The benchmarks take some of their modules from other crates' folders.
    for crate in sys.argv[1:] or [str(crate) for crate in crates if crate.name != "bench"]:
        root = Path(crate, "src/lib.rs")
        found.update(faults(dict(load(root if root.exists() else root.with_stem("main"), ()))))
    print(*sorted(found), sep="\n", end="\n" if found else "", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
