"""The manual's examples run as printed, and its links and figures hold."""

import re
import runpy
import shlex
import subprocess
import sys

import onnx
import pytest

from command_line import ROOT, output_of
from onnx_models import make_model

PAGES = sorted(
    str(page.relative_to(ROOT)) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)
GENERATED = ["docs/api.md", "docs/benchmarks.md"]
FRAGMENTS = ["docs/api.md", "docs/pytorch.md"]  # Their Python is no program.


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


def anchors(path):
    """As GitHub makes them from the headings."""
    text = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)
    titles = [re.sub(r"\]\(.*?\)", "", title) for title in re.findall(r"^#+ (.*)", text, re.M)]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in FRAGMENTS and blocks(page, "python")]
)
def test_python_runs_and_prints_what_its_comments_say(page, tmp_path):
    """A page's blocks are one program, and `# -> text` is a line of its output."""
    program = "\n".join(blocks(page, "python"))
    (tmp_path / "example.py").write_text(program)
    image = "(float[1,3,512,512] image) => (float[1,3,?,?] y)"
    body = "logits = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (image) y = Neg (logits)"
    onnx.save(make_model(image, body), tmp_path / "folded.onnx")  # A recipe reads it.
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
    excerpts = blocks("docs/c.md", language)
    assert excerpts
    for excerpt in excerpts:
        wanted = filter(None, map(str.strip, excerpt.splitlines()))
        assert appear_in_order(wanted, map(str.strip, example.splitlines())), excerpt


def test_make_has_the_targets():
    targets = {word for words in commands("make", PAGES) for word in words if "=" not in word}
    assert {"lint", "test"} <= targets
    subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True, capture_output=True)


def test_explain_commands_run(tmp_path, monkeypatch):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    monkeypatch.chdir(tmp_path)
    lines = commands("tilefold explain", ["docs/command-line.md", "docs/gpu.md"])
    assert lines
    for words in lines:
        assert output_of(shlex.join(["explain", *words]))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_their_headings(page):
    path, broken = ROOT / page, []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", path.read_text()):
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readmes_gains_are_those_of_the_tables_that_they_link_to():
    tables = re.split(r"^## ", (ROOT / "docs/benchmarks.md").read_text(), flags=re.MULTILINE)
    by_anchor = {text.partition("\n")[0].lower().replace(" ", "-"): text for text in tables}
    link = r"\[([\d.]+x)[^]]*\]\(docs/benchmarks.md#(.*?)\)"
    gains = re.findall(link, (ROOT / "README.md").read_text())
    assert gains
    assert [(gain, anchor) for gain, anchor in gains if f" {gain}" not in by_anchor[anchor]] == []


def test_the_manual_stays_short():
    written = set(PAGES) - {*GENERATED, "CHANGELOG.md"}
    assert sum(len((ROOT / page).read_text().split()) for page in written) <= 18_000
