"""`tilefold fold`: take an ONNX model's products before its resizes."""

import argparse
import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from tilefold._notation import parse_shape
from tilefold.cli._output import format_table, printable
from tilefold.cli._writing import check_destination, write_files

if TYPE_CHECKING:
    from tilefold.onnx._fold import Report


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="an .onnx file")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the file to write")
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        dest="shapes",
        metavar="INPUT=SHAPE",
        help="a typical shape of an input with dynamic axes, such as image=1x3x512x512",
    )
    parser.add_argument(
        "--no-check", action="store_true", help="do not run both models in ONNX Runtime"
    )


def _parse_shapes(words: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for word in words:
        name, _, shape = word.rpartition("=")
        if not name:
            raise ValueError(f"--shape {word}: write an input and a shape, as in x=1x3x512x512")
        shapes[name.strip()] = parse_shape(shape.strip())
    return shapes


def _millions(count: int) -> str:
    return f"{count / 1e6:,.1f}"


def _describe(report: "Report") -> list[str]:
    rows = [
        {
            "node": rewrite.node,
            "rewrite": ", ".join(dict.fromkeys(rewrite.forms)),
            "parts": f"{len(rewrite.forms)} of {rewrite.parts}" if rewrite.parts > 1 else "",
            "million multiply-adds": _millions(rewrite.multiply_adds_before),
            "now": _millions(rewrite.multiply_adds_after),
        }
        for rewrite in report.rewrites
    ]
    saved = sum(r.multiply_adds_before - r.multiply_adds_after for r in report.rewrites)
    return [
        *([format_table(rows)] if rows else []),
        *(printable(f"kept {node}: {reason}") for node, reason in report.refusals.items()),
        f"saved {_millions(saved)} million multiply-adds" if rows else "found nothing to fold",
        *(
            printable(
                f"the model ends in a resize and an ArgMax: it is faster to cut it at {scores} and "
                f"call tilefold.interpolate_argmax(scores, size, {arguments}); see docs/recipes.md"
            )
            for scores, arguments in report.final_scores.items()
        ),
    ]


def run(options: argparse.Namespace) -> int:
    from tilefold.onnx import _files
    from tilefold.onnx._check import compare
    from tilefold.onnx._fold import fold_with_report

    shapes = _parse_shapes(options.shapes)
    check_destination(options.output)
    model, data_files = _files.read_model(options.model)
    for path in (options.output, Path(f"{options.output}.data")):
        if path.resolve() in data_files and options.output.resolve() != options.model.resolve():
            raise ValueError(f"{path}: holds the weights of {options.model}; name another output")

    folded, report = fold_with_report(model, shapes)
    lines = _describe(report)
    if report.rewrites and not options.no_check:
        changed = [rewrite.output for rewrite in report.rewrites]
        has_runtime = importlib.util.find_spec("onnxruntime")
        missing = "not checked: that needs pip install onnxruntime"
        lines.append(printable(compare(model, folded, changed, shapes)) if has_runtime else missing)
    files = _files.encode_model(folded, options.output, is_external=bool(data_files))
    most_private = min([options.model, *data_files], key=lambda path: path.stat().st_mode & 0o044)
    write_files(files, source=most_private)
    lines += [printable(f"its weights are in {path}") for path in files if path != options.output]
    print("\n".join(lines))
    return 0
