"""Writes the tables of README.md and docs/benchmarks.md, and the chart, from measured rows.

Each file in benchmarks/results is what `tilefold bench --csv` wrote on one kind of machine, and
each in benchmarks/figures is one table, as CONTRIBUTING.md describes. The text replaces what stands
between `<!-- NAME, by write_tables.py -->` and `<!-- end -->`.
"""

import csv
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilefold.bench import Row, read_cases
from tilefold.bench._measure import FLOOR, OURS, OURS_INTO_OUT, OURS_SMALL_PAGES
from tilefold.bench._peers import PEERS
from tilefold.cli._report import draw_chart, family, over_best_in_layout, over_best_peer
from tilefold.cli._writing import write_files

ROOT = Path(__file__).parent.parent
HEADLINE = "amd-zen5-avx512"  # The machine of the README and the chart.
FAMILIES = {
    "average, nearest": "average pooling, adaptive average, nearest",
    "other resize, max": "other resize modes, max pooling",
    "convolution": "transposed convolution",
}
BEHIND = 0.9  # Of a peer's speed.
LISTED_LOSSES = 12

Ratio = Callable[[Row], float | None]


@dataclass(frozen=True)
class Run:
    name: str
    setup: str
    rows: list[Row]

    @classmethod
    def read(cls, path: Path) -> "Run":
        records = list(csv.DictReader(path.read_text().splitlines()))
        rows = []
        for case, record in zip(read_cases(path), records, strict=True):
            times = {name: cell for name, cell in record.items() if name.endswith("_us") and cell}
            seconds = {name.removesuffix("_us"): float(cell) * 1e-6 for name, cell in times.items()}
            if not seconds:
                raise ValueError(f"{path}: {case.call} was not timed: {record['note']}")
            rows.append(Row(case.call, seconds=seconds, multiply_adds=int(record["multiply_adds"])))
        return cls(path.stem, records[0]["setup"], rows)

    def pair(
        self,
        group: str,
        ratio: Ratio,
        summary: Callable[[list[float]], float] = statistics.geometric_mean,
    ) -> str:
        """Channels-first / channels-last."""
        members = [row for row in self.rows if family(row.call) == group]
        return " / ".join(
            times(summary(ratios(ratio, (row for row in members if row.call.layout == layout))))
            for layout in ("channels_first", "channels_last")
        )


def ratios(ratio: Ratio, rows: Iterable[Row]) -> list[float]:
    return [value for row in rows if (value := ratio(row))]


def times(value: float) -> str:
    return f"{value:.2f}x" if value < 2 else f"{value:.1f}x"


def as_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&])", r"\\\1", text)


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *lines)
    )


LEADS: dict[str, Ratio] = {
    "over PyTorch": lambda row: row.ratio("pytorch"),
    "over PyTorch, without huge pages": lambda row: row.ratio("pytorch", OURS_SMALL_PAGES),
    "over the best peer": over_best_peer,
    "over the best peer, without huge pages": lambda row: over_best_peer(row, OURS_SMALL_PAGES),
}
OTHERS: dict[str, Ratio] = {
    "lead over the best peer in the same layout": over_best_in_layout,
    "lead over the best peer, into `out=`": lambda row: over_best_peer(row, OURS_INTO_OUT),
    "time, of the floor": lambda row: row.ratio(OURS, FLOOR),
    "time, of the floor, into `out=`": lambda row: row.ratio(OURS_INTO_OUT, FLOOR),
    "PyTorch's time, of the floor": lambda row: row.ratio("pytorch", FLOOR),
}


def headline(run: Run) -> str:
    header = ("Lead", "Over PyTorch", "without huge pages", "Over the best peer", "without")
    lines = [
        (title, *(run.pair(group, ratio) for ratio in LEADS.values()))
        for group, title in FAMILIES.items()
    ]
    machine = as_text(run.setup.partition(";")[0])
    return (
        f"{table(header, lines)}\n\nThese are geometric means of {len(run.rows)} rows: {machine}."
    )


def families(run: Run) -> str:
    means = {f"lead {title}": ratio for title, ratio in LEADS.items()} | OTHERS
    lines = [
        (title, *(run.pair(group, ratio) for group in FAMILIES)) for title, ratio in means.items()
    ]
    lines += [
        (f"worst lead {title}", *(run.pair(group, LEADS[title], min) for group in FAMILIES))
        for title in ("over PyTorch", "over the best peer")
    ]
    return table(("", *(title.capitalize() for title in FAMILIES.values())), lines)


def peers(run: Run) -> str:
    lines = []
    for name, peer in PEERS.items():
        if leads := [lead for row in run.rows if (lead := row.ratio(name))]:
            mean, behind = statistics.geometric_mean(leads), sum(lead < BEHIND for lead in leads)
            lines.append((peer.title, str(len(leads)), times(mean), times(min(leads)), str(behind)))
    return table(("Peer", "Rows that it has", "Lead", "Worst", f"Rows below {BEHIND}x"), lines)


def is_matrix_product(row: Row) -> bool:
    call = row.call
    if not row.multiply_adds or call.arguments.get("groups", 1) > 1:
        return False
    return min(call.keywords()["weight_shape"][:2]) >= 64 and row.multiply_adds >= 10**8


def sgemm_share(run: Run) -> str:
    shares = ratios(lambda row: row.ratio(FLOOR), filter(is_matrix_product, run.rows))
    return (
        f"The {len(shares)} convolutions with 64 or more channels on both sides and 10^8 or more "
        f"multiply-adds reach\n{statistics.geometric_mean(shares):.0%} of the sgemm rate, from "
        f"{min(shares):.0%} to {max(shares):.0%}."
    )


def losses(run: Run) -> str:
    leads = [(lead, row) for row in run.rows if (lead := over_best_peer(row)) and lead < BEHIND]
    if not leads:
        return f"No row is below {BEHIND}x of its best peer."
    lines = []
    for lead, row in sorted(leads, key=lambda pair: pair[0])[:LISTED_LOSSES]:
        call = row.call
        best = min(PEERS.keys() & row.seconds.keys(), key=row.seconds.__getitem__)
        name = f"{as_text(call.model)}: `{call.operator}`{' backward' * call.backward}"
        lines.append((name, call.layout.removeprefix("channels_"), PEERS[best].title, times(lead)))
    in_layout = sum(lead < BEHIND for lead in ratios(over_best_in_layout, run.rows))
    pytorch = sum(lead < 1 for lead in ratios(LEADS["over PyTorch"], run.rows))
    return (
        f"{pytorch} of the {len(run.rows)} rows are behind PyTorch. {len(leads)} are below "
        f"{BEHIND}x of their best peer, or {in_layout} without\noneDNN's blocked layout. "
        f"The worst:\n\n{table(('Call', 'Channels', 'Peer', 'Lead'), lines)}"
    )


def section(run: Run) -> str:
    link = f"[{len(run.rows)} rows](../benchmarks/results/{run.name}.csv)"
    origin = f"{link}, of {len({row.call.model for row in run.rows})} cases: {as_text(run.setup)}."
    parts = (f"### {run.name}", origin, families(run), sgemm_share(run), peers(run), losses(run))
    return "\n\n".join(parts)


def figure(path: Path) -> str:
    """The cells are Markdown. Rows of several runs get the number of their run."""
    lines = path.read_text().splitlines()
    title, *method = (line.removeprefix("#").strip() for line in lines if line.startswith("#"))
    header, *records = csv.reader(line for line in lines if line and not line.startswith("#"))
    if header[-2:] != ["machine", "command"]:
        raise ValueError(f"{path}: the last two columns must be machine and command")
    machine = command = ""
    runs: dict[str, int] = {}
    rows = []
    for record in records:
        if len(record) != len(header):
            raise ValueError(f"{path}: {record} does not have {len(header)} cells")
        machine, command = record[-2] or machine, record[-1] or command
        if not (machine and command):
            raise ValueError(f"{path}: the first row must name its machine and its command")
        number = runs.setdefault(f"`{command}`: {machine}.", len(runs) + 1)
        rows.append([*record[:-2], str(number)])
    if len(runs) == 1:
        parts = [table(header[:-2], (row[:-1] for row in rows)), *runs]
    else:
        origins = "\n".join(f"{number}. {origin}" for origin, number in runs.items())
        parts = [table([*header[:-2], "Run"], rows), origins]
    return "\n\n".join(filter(None, (f"## {title}", "\n".join(method), *parts)))


def with_tables(page: Path, tables: dict[str, str]) -> str:
    text = page.read_text()
    for name, written in tables.items():
        before, marker, rest = text.partition(f"<!-- {name}, by write_tables.py -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise ValueError(f"{page} has no place for the {name}")
        text = f"{before}{marker}\n{written}\n\n{end}{after}"
    return text


def read_runs() -> list[Run]:
    paths = sorted((ROOT / "benchmarks/results").glob("*.csv"))
    return [Run.read(path) for path in sorted(paths, key=lambda path: path.stem != HEADLINE)]


def pages(runs: list[Run]) -> dict[Path, str]:
    readme, benchmarks = ROOT / "README.md", ROOT / "docs/benchmarks.md"
    figures = "\n\n".join(map(figure, sorted((ROOT / "benchmarks/figures").glob("*.csv"))))
    model_cases = "\n\n".join(map(section, runs))
    return {
        readme: with_tables(readme, {"leads": headline(runs[0])}),
        benchmarks: with_tables(benchmarks, {"figures": figures, "model cases": model_cases}),
    }


def main() -> None:
    runs = read_runs()
    write_files({path: text.encode() for path, text in pages(runs).items()})
    draw_chart(runs[0].rows, runs[0].setup, ROOT / "docs/images/benchmark.png")


if __name__ == "__main__":
    main()
