"""The examples in the README and the usage page run as printed."""

import re
import runpy
import shlex
import subprocess
import sys

import pytest

from command_line import ROOT, output_of

PAGES = ["README.md", "docs/usage.md"]
ALL_PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(program, pages):
    """The words after `program`, on each line of an `sh` block that starts with it."""
    text = "".join(block for page in pages for block in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(rf"^{program} (.*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def appear_in_order(wanted, lines):
    remaining = iter(lines)
    return all(line in remaining for line in wanted)


@pytest.mark.parametrize(
    "page",
    [
        *PAGES,
        "docs/photographs.md",
        "docs/scans.md",
        "docs/recipes.md",
        "docs/how-it-works.md",
        "docs/benchmarks.md",
        "docs/prices.md",
        "docs/decisions.md",
        "docs/warps.md",
    ],
)
def test_python_runs_and_prints_what_its_comments_say(page, tmp_path):
    """A page's blocks are one program, and `# -> text` is a line of its output."""
    program = "\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(program)
    output = subprocess.check_output([sys.executable, "example.py"], text=True, cwd=tmp_path)
    promised = re.findall(r"# -> (.*)", program)
    assert output
    assert appear_in_order(promised, output.splitlines()), output


def test_the_tables_are_those_of_the_committed_rows():
    script = runpy.run_path(str(ROOT / "benchmarks/write_tables.py"))
    for page, text in script["pages"](script["read_runs"]()).items():
        assert page.read_text() == text, "run benchmarks/write_tables.py"


@pytest.mark.parametrize(
    ("language", "file"), [("cpp", "examples/cpp/pool.cc"), ("c", "examples/c/resize.c")]
)
def test_excerpts_are_from_the_examples_that_ci_builds(language, file):
    example = (ROOT / file).read_text()
    excerpts = [block for page in [*PAGES, "docs/c.md"] for block in blocks(page, language)]
    assert excerpts
    for excerpt in excerpts:
        wanted = filter(None, map(str.strip, excerpt.splitlines()))
        assert appear_in_order(wanted, map(str.strip, example.splitlines())), excerpt


def test_make_has_the_targets():
    targets = {word for words in commands("make", ALL_PAGES) for word in words if "=" not in word}
    assert {"demo", "test"} <= targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_explain_commands_run(tmp_path, monkeypatch):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)
    lines = commands("tilefold explain", ["README.md", "docs/command-line.md"])
    assert lines
    for words in lines:
        assert output_of(shlex.join(["explain", *words]))


@pytest.mark.parametrize("page", ALL_PAGES)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", (ROOT / page).read_text())
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
