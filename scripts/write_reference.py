"""Writes docs/api.md from the docstrings and the headers. With --check, fails if it differs."""

import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent
_PAGE = _ROOT / "docs/api.md"
_MODULES = ("tilefold", "tilefold.torch", "tilefold.onnx", "tilefold.bench")
_INTRODUCTION = """<!-- Written by `make format`, from the docstrings and the headers. -->
# API reference

The names on this page are public, and so is [the command line](command-line.md). A release that
breaks one says so in [the changelog](../CHANGELOG.md). Everything else may change without notice:
names that start with `_`, `tilefold::detail`, the text of messages and explanations, and which
template or tile a call gets."""

# A declaration at the start of a line, with the comment above it.
_DECLARATION = re.compile(
    r"^(?P<comment>(?:///.*\n|/\*(?:.|\n \*)*?\*/\n)*)(?:template .*\n(?: +requires .*\n)?)?"
    r"(?P<head>(?!namespace|extern)[a-z_A-Z](?:= \{\}|[^;{])*)"
    r"(?:;|\{(?P<body>.*|(?:.*\n)*?)\}[ \w]*;?$)",
    re.MULTILINE,
)


def code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def signature(name: str, function: Any) -> str:
    """Without its annotations, which an editor shows."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    line = re.sub(r"<factory>|<class .*?>", "...", f"{name}{inspect.Signature(parameters)}")
    return code("python", textwrap.fill(line, 100, subsequent_indent="    "))


def docstring(value: Any) -> str:
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if re.match(r"\w+\(", text) else text  # A dataclass's is only its signature.


def python_name(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    is_class = inspect.isclass(value)
    if not is_class or (inspect.isfunction(value.__init__) and name != "Plan"):
        yield signature(name, value)
    yield docstring(value)
    members = []
    for member, definition in vars(value).items() if is_class else ():
        function = getattr(definition, "fget", getattr(definition, "__func__", definition))
        if inspect.isfunction(function) and (member == "__call__" or not member.startswith("_")):
            arguments = list(inspect.signature(function).parameters)[1:]
            call = "" if isinstance(definition, property) else f"({', '.join(arguments)})"
            members.append(f"- `{member}{call}` {' '.join(docstring(function).split())}".strip())
    yield "\n".join(members)


def python_module(name: str) -> Iterator[str]:
    module = importlib.import_module(name)
    yield f"## {name}"
    yield docstring(module)
    for public in module.__all__:
        if callable(value := getattr(module, public)):
            yield from python_name(public, value)
        else:
            yield f"### `{public}`"


def plain(comment: str) -> str:
    return " ".join(re.sub(r"^ *(///?|/\*|\*)|\*/", "", comment, flags=re.MULTILINE).split())


def members_of(head: str, body: str) -> list[str]:
    """An enumeration's values, or the public fields and methods of a class."""
    body = re.sub(r"//.*|/\*[\s\S]*?\*/", "", body)
    if "enum" in head.split():
        return re.findall(r"(\w+)(?: = \d+)?\s*(?:,|$)", body)
    public = re.sub(r"^ private:[\s\S]*", "", body, flags=re.MULTILINE)
    member = r"^  (?!enum|using|struct|explicit|operator)\w[\w:<>,*& ]*? \(?\*?(\w+)(?:[;{()]| =)"
    return list(dict.fromkeys(re.findall(member, public, re.MULTILINE)))


def header(path: Path) -> Iterator[str]:
    text = re.sub(r"namespace detail \{.*?// namespace detail", "", path.read_text(), flags=re.S)
    summary = re.match(r"(?:/\*|//) (.*?)(?:\n(?://| \*)\n|\n#)", text, re.DOTALL)
    yield f"### [{path.name}](../{path.relative_to(_ROOT)})"
    yield plain(summary[1]) if summary else ""
    entries = []
    for found in _DECLARATION.finditer(re.sub(r'^extern "C" \{', "", text, flags=re.MULTILINE)):
        head = " ".join(found["head"].split())
        if "DLManagedTensor" in head.split()[1:2]:  # DLPack's, and only declared here.
            continue
        members = members_of(head, found["body"] or "") if "(" not in head else []
        listed = f" ({', '.join(f'`{member}`' for member in members)})" if members else ""
        entries.append(f"- `{head}`{listed} {plain(found['comment'])}".strip())
    yield "\n".join(entries)


def page() -> str:
    parts = [_INTRODUCTION]
    for module in _MODULES:
        parts += python_module(module)
    parts += ["## C and C++", "All but the last are C++, in the namespace `tilefold`."]
    for path in sorted(
        (_ROOT / "include/tilefold").glob("*.h"), key=lambda one: ("_c." in one.name, one)
    ):
        parts += header(path)
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        _PAGE.write_text(page())
    elif _PAGE.read_text() != page():
        sys.exit("docs/api.md is out of date; run make format")
