"""The directive `protocol`, which writes parts of the protocol's reference from the code.

A message is described by its docstring. A field, a choice or a named type is described by the
comment above it.
"""

import ast
import enum
import functools
import importlib
import inspect
import itertools
import pkgutil
import re
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from nova_nested import protocol
from nova_nested.protocol import exec_frames, features, frames, messages, tunnel_frames, wire
from nova_nested.protocol.requests import Request

_MODULES = [
    importlib.import_module(f"{protocol.__name__}.{each.name}")
    for each in pkgutil.iter_modules(protocol.__path__)
]
_SCALARS = {bool: "boolean", bytes: "binary", float: "float", int: "integer", str: "string"}

# Each part of the page, and the messages that it describes.
MESSAGES = {
    "join": (messages.Join, messages.JoinRefused),
    "frames": (frames.Call, frames.Answer, frames.Changed),
    "requests": typing.get_args(Request),
    "results": typing.get_args(frames.Result),
}
# Each part of the page that is the table of one enumeration.
TABLES = {
    "close-codes": wire.Close,
    "capabilities": messages.Capability,
    "features": features.Feature,
    "exec-frames": exec_frames.Kind,
    "tunnel-frames": tunnel_frames.Kind,
}


def markdown(part: str) -> str:
    """A key of MESSAGES or of TABLES, "values" or "types", as MyST."""
    if part in TABLES:
        return "\n".join(_table(TABLES[part]))
    if part == "types":
        return "\n".join(itertools.chain.from_iterable(map(_named_type, _used_types())))
    classes = _values() if part == "values" else MESSAGES[part]
    return "\n".join(itertools.chain.from_iterable(map(_entry, classes)))


def _entry(described: Any) -> Iterator[str]:
    yield from _title(described.__name__)
    yield f"{_linked(inspect.getdoc(described) or '', described)}\n"
    comments = _comments(described)
    if issubclass(described, enum.Enum):
        for each in described:
            yield f"- `{each.value}`{_after_colon(comments[each.name])}"
    else:
        if described.__struct_config__.array_like:
            yield "This value is encoded as an array of its fields, in this order.\n"
        for field in msgspec.structs.fields(described):
            facts = f"{_type(field.type)}{_default(field)}"
            yield f"- `{field.encode_name}` ({facts}){_after_colon(comments[field.name])}"
    yield ""


def _table(choices: Any) -> Iterator[str]:
    comments, is_numbered = _comments(choices), issubclass(choices, int)
    yield f"{'| Number ' * is_numbered}| Name | Meaning |"
    yield f"{'|---' * is_numbered}|---|---|"
    for each in choices:
        names = f"{each.value} | `{each.name}`" if is_numbered else f"`{each.value}`"
        yield f"| {names} | {_linked(comments[each.name])} |"


def _named_type(name: str) -> Iterator[str]:
    annotation, comment = _named_types()[name]
    yield from _title(name)
    yield f"{comment} Encoding: {_limited(annotation)}.\n"


def _title(name: str) -> Iterator[str]:
    yield f"(protocol-{name.lower()})=\n\n```{{rubric}} {name}\n```\n"


def _link(name: str) -> str:
    return f"{{ref}}`{name} <protocol-{name.lower()}>`"


def _after_colon(comment: str) -> str:
    return f": {_linked(comment)}" if comment else ""


def _linked(text: str, own: object = None) -> str:
    """Link the messages that a text names. A sentence's first word may be an ordinary verb."""
    names = {each.__name__ for each in itertools.chain(*MESSAGES.values()) if each is not own}

    def link(found: re.Match[str]) -> str:
        return _link(found[0]) if found[0] in names else found[0]

    return re.sub(r"`[^`]*`|(?<=[^.\s]\s)[A-Z]\w+|\b(?:[A-Z][a-z]+){2,}", link, text)


def _type(annotation: Any) -> str:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if name := _name_of(annotation):
        return _link(name)
    if annotation in (Request, frames.Result):
        return "a request" if annotation == Request else "a result"
    if origin is Annotated:
        return _limited(annotation)
    if origin is Literal:
        return " or ".join(f"`{each}`" for each in parts)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(_type(each) for each in parts if each is not msgspec.UnsetType)
    if origin is dict:
        return f"map of {_type(parts[0])} to {_type(parts[1])}"
    if origin is tuple and parts[-1] is ...:
        return f"array of {_type(parts[0])}"
    if origin is tuple:
        return f"array with ({', '.join(map(_type, parts))})"
    if annotation is types.NoneType:
        return "nil"
    return _SCALARS.get(annotation) or _link(annotation.__name__)


def _limited(annotation: Any) -> str:
    base, meta = typing.get_args(annotation)
    words = [_type(base)]
    if meta.ge is not None or meta.gt is not None:
        words.append(f"at least {meta.ge if meta.gt is None else meta.gt + 1}")
    if meta.le is not None or meta.lt is not None:
        words.append(f"at most {meta.le if meta.lt is None else meta.lt - 1}")
    if meta.max_length is not None:
        unit = {str: "characters", bytes: "bytes"}.get(base, "entries")
        bound = "exactly" if meta.min_length == meta.max_length else "at most"
        words.append(f"{bound} {meta.max_length} {unit}")
    if meta.pattern:
        words.append(f"matching `{meta.pattern}`")
    return ", ".join(words)


def _default(field: msgspec.structs.FieldInfo) -> str:
    if field.required:
        return ""
    default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if isinstance(default, int | float | str) and default != "":
        return f"; default `{str(default).lower() if isinstance(default, bool) else default}`"
    return "; optional"


def _reached(annotations: Iterable[Any]) -> Iterator[Any]:
    """These types, and every type that they are made of."""
    for each in annotations:
        yield each
        if _is_a(each, msgspec.Struct):
            yield from _reached(field.type for field in msgspec.structs.fields(each))
        else:
            yield from _reached(typing.get_args(each))


def _values() -> list[type]:
    """The structures and enumerations that messages contain, by name."""
    roots = list(itertools.chain(*MESSAGES.values()))
    classes = {each for each in _reached(roots) if _is_a(each, msgspec.Struct | enum.Enum)}
    return sorted(classes.difference(roots), key=lambda each: each.__name__)


def _is_a(annotation: Any, base: Any) -> bool:
    return inspect.isclass(annotation) and issubclass(annotation, base)


def _used_types() -> list[str]:
    used = map(_name_of, _reached(itertools.chain(*MESSAGES.values())))
    return sorted(set(filter(None, used)))


def _name_of(annotation: Any) -> str | None:
    return next((name for name, (each, _) in _named_types().items() if each == annotation), None)


@functools.cache
def _named_types() -> dict[str, tuple[Any, str]]:
    """Each string or number with limits that has a name, with its comment."""
    return {
        name: (value, comment)
        for module in _MODULES
        for name, comment in _comments(module).items()
        if typing.get_origin(value := getattr(module, name)) is Annotated
        and typing.get_args(value)[0] in _SCALARS
    }


def _comments(owner: Any) -> dict[str, str]:
    """For each name that a class or a module assigns, the comment above that line."""
    source = inspect.getsource(owner)
    lines, tree = [each.strip() for each in source.splitlines()], ast.parse(source)
    found = {}
    for node in (tree if inspect.ismodule(owner) else tree.body[0]).body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(target, ast.Name):
            above = reversed(lines[: node.lineno - 1])
            comment = list(itertools.takewhile(lambda line: line.startswith("#"), above))
            found[target.id] = " ".join(each.removeprefix("# ") for each in reversed(comment))
    return found


def setup(application: Any) -> None:
    # The unit tests import this module where Sphinx is not installed.
    from sphinx.util.docutils import SphinxDirective

    class Protocol(SphinxDirective):
        required_arguments = 1

        def run(self) -> Any:
            for module in _MODULES:
                self.env.note_dependency(inspect.getfile(module))
            return self.parse_text_to_nodes(markdown(self.arguments[0]))

    application.add_directive("protocol", Protocol)
