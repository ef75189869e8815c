"""What the Python packages export, with the types of theirs that a signature names."""

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "sdk/python/src"
# Only the SDK makes these, so their constructors may change.
HANDED_OUT = ("AsyncSession", "AsyncTurn", "Call", "Request", "Session", "Turn")
Function = ast.FunctionDef | ast.AsyncFunctionDef


def is_public(name: str) -> bool:
    return not name.startswith("_") or name.endswith("__")


def shown(node: ast.AST | None) -> str:
    return ast.unparse(node) if node else "Any"


@cache
def definitions(file: Path) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for node in ast.parse(file.read_text()).body:
        if isinstance(node, Function | ast.ClassDef):
            found.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.AnnAssign):
            found[shown(node.target)] = [node]
    return found


def of_function(path: str, node: Function) -> Iterator[str]:
    """An optional parameter has a line of its own, as adding one breaks no caller."""
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    required = []
    for index, (one, default) in enumerate(zip(positional, defaults, strict=True)):
        text = f"{one.arg}: {shown(one.annotation)}"
        if default:
            yield f"{path} argument {index}, {text} = {shown(default)}"
        elif one.arg != "self":
            required.append(text)
    for one, default in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        text = f"keyword {one.arg}: {shown(one.annotation)}"
        if default:
            yield f"{path} {text} = {shown(default)}"
        else:
            required.append(text)
    for stars, rest in (("*", given.vararg), ("**", given.kwarg)):
        if rest:
            yield f"{path} {stars}{shown(rest.annotation)}"
    words = [f"@{shown(one)}" for one in node.decorator_list]
    words += ["async def" if isinstance(node, ast.AsyncFunctionDef) else "def"]
    yield f"{path}: {' '.join(words)}({', '.join(required)}) -> {shown(node.returns)}"


def of_class(path: str, node: ast.ClassDef) -> Iterator[str]:
    bases = [shown(base) for base in [*node.bases, *node.keywords]]
    yield f"{path}: class({', '.join(filter(is_public, bases))})"
    for line in describe(path, node.body):
        if node.name not in HANDED_OUT or not line.startswith(f"{path}.__init__"):
            yield line
    for inner in ast.walk(node):
        match inner:
            case ast.Attribute(ast.Name("self"), name, ast.Store()) if is_public(name):
                yield f"{path}.{name}"


def describe(owner: str, nodes: list[ast.stmt]) -> Iterator[str]:
    overloaded = set()
    for node in nodes:
        if isinstance(node, Function) and is_public(node.name):
            is_overload = "overload" in map(shown, node.decorator_list)
            if is_overload:
                overloaded.add(node.name)
            if is_overload or node.name not in overloaded:
                yield from of_function(f"{owner}.{node.name}", node)
        elif isinstance(node, ast.ClassDef):
            yield from of_class(f"{owner}.{node.name}", node)
        elif isinstance(node, ast.AnnAssign) and is_public(shown(node.target)):
            is_alias = shown(node.annotation) == "TypeAlias"
            kind = node.value if is_alias else node.annotation
            yield f"{owner}.{shown(node.target)}: {shown(kind)}"
        elif isinstance(node, ast.Assign) and is_public(shown(node.targets[0])):
            yield f"{owner}.{shown(node.targets[0])}"


def of_package(package: str) -> Iterator[str]:
    folder = SOURCE / package
    own = {
        name: nodes
        for file in sorted(folder.glob("_*.py"))
        for name, nodes in definitions(file).items()
    }
    last = ast.parse((folder / "__init__.py").read_text()).body[-1]
    if not isinstance(last, ast.Assign) or shown(last.targets[0]) != "__all__":
        raise SystemExit(f"{package}/__init__.py must end with its __all__")
    wanted: list[str] = ast.literal_eval(last.value)
    for name in wanted:
        if name == "protocol":
            # These are generated, and the protocol's snapshot has their fields.
            names = definitions(folder / "protocol.py")
            yield from (f"{package}.protocol.{one}" for one in names)
        elif name not in own:
            for nodes in definitions(folder / f"{name}.py").values():
                yield from describe(f"{package}.{name}", nodes)
        else:
            for line in describe(package, own[name]):
                yield line
                # Options and aliases belong to the signatures that name them.
                for word in re.findall(r"\w+", line.partition(" ")[2]):
                    if word in own and word not in wanted and is_data(own[word][0]):
                        wanted.append(word)


def is_data(node: ast.stmt) -> bool:
    bases = node.bases if isinstance(node, ast.ClassDef) else []
    return isinstance(node, ast.AnnAssign) or "TypedDict" in map(shown, bases)


def lines() -> Iterator[str]:
    yield from of_package("hames")
    yield from of_package("hames_plugin")
