"""Fails if the modules of any crate import each other in a circle.

It checks single files, and the directories at each level as wholes. A name that is re-exported
counts as coming from where it is defined.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\([\w: ]+\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w$])(?:crate|super)(?:::\w+)+")


def read_modules(source: Path) -> dict[Name, str]:
    """Each module's code, less its comments and any inline tests."""
    modules = {}
    for file in source.rglob("*.rs"):
        name = file.relative_to(source).with_suffix("").parts
        code = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
        modules[name[:-1] if name[-1] in ("mod", "lib", "main") else name] = code
    return modules


def paths_in(tree: str) -> Iterator[Name]:
    """Spells out `a::{b, c::d}` as its whole paths."""
    prefixes: list[Name] = [()]
    current: Name = ()
    for token in re.findall(r"\w+|[{},*]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + current)
        elif token in ",}" and current:
            yield prefixes[-1] + current
        if token == "}":
            prefixes.pop()
        current = () if token in "{}," else (*current, token)


class Crate:
    def __init__(self, source: Path) -> None:
        self.modules = read_modules(source)
        self.exports: dict[Name, Name] = {}
        self.imports: dict[Name, list[Name]] = {module: [] for module in self.modules}
        for module, code in self.modules.items():
            trees = USE.findall(code)
            trees += [("", path) for path in INLINE_PATH.findall(USE.sub("", code))]
            for is_public, tree in trees:
                for path in filter(None, (self.absolute(module, one) for one in paths_in(tree))):
                    if is_public:
                        self.exports[(*module, path[-1])] = path
                    else:
                        self.imports[module].append(path)

    def absolute(self, module: Name, path: Name) -> Name | None:
        """The path from the crate's root, or None if it leads to another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            rest = path[1:] if path[1:2] == ("super",) else ("self", *path[1:])
            return self.absolute(module[:-1], rest)
        if path[0] == "self":
            return module + path[1:]
        return module + path if (*module, path[0]) in self.modules else None

    def home(self, path: Name) -> Name:
        """The module that defines what `path` names."""
        depth = max(n for n in range(len(path) + 1) if path[:n] in self.modules)
        exported = self.exports.get(path[: depth + 1]) if depth < len(path) else None
        return self.home(exported) if exported and exported != path else path[:depth]

    def circles(self) -> Iterator[list[Name]]:
        for depth in range(1, max(map(len, self.modules)) + 1):
            graph: dict[Name, set[Name]] = {}
            for module, paths in self.imports.items():
                homes = {self.home(path)[:depth] for path in paths} - {module[:depth]}
                graph.setdefault(module[:depth], set()).update(homes)
            try:
                TopologicalSorter(graph).prepare()
            except CycleError as error:
                yield error.args[1][::-1]


root = Path(__file__).parent.parent
found = False
for source in [root / "src", *sorted(root.glob("crates/*/src"))]:
    for circle in Crate(source).circles():
        found = True
        names = ("::".join(module) or "the root" for module in circle)
        print(f"{source.relative_to(root)}: " + " imports ".join(names), file=sys.stderr)
sys.exit(found)
