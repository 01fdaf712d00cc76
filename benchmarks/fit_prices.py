"""Fits the CPU's prices to measured times, and writes them to src/cpu/engine/prices.cc.

It times the alternatives of seeded calls on one core, for the instruction set that
TILEFOLD_TARGET names or else the machine's best. The fit is non-negative least squares, of relative
errors. Each term is then judged on calls that it was not fitted to: one that does not help there on
any instruction set should leave the model.
"""

import argparse
import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from alternatives import Alternative, ReusedValues, draw_calls, time_alternatives
from numpy.typing import NDArray
from scipy.optimize import nnls
from tqdm import tqdm

import tilefold
from tilefold.bench import Call, limited_threads
from tilefold.cli._output import format_table
from tilefold.cli._writing import write_files

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

TABLE = Path(__file__).parent.parent / "src/cpu/engine/prices.cc"
ROW = re.compile(r'(\{CostTerm::(\w+), "\w+", \w+, \{)([^}]*)')
COLUMNS = ("neon", "avx2", "avx512")
# Python and the checks of the operands take this for every alternative, so no model counts it.
CALL_NS = 1000
# A price only has to rank one call's alternatives, so an error that they all share weighs less.
SHARED_ERROR_WEIGHT = 0.4
OUTLIER = 0.15  # Relative errors beyond this count in proportion, and not squared.
FEWEST_CALLS = 8  # A term that occurs in fewer keeps its price.
FOLDS = 4
# A plan builds its tables in its first call, which is not timed.
NOT_TIMED = ("listed_tap", "compiled_tap", "gathered_tap")


@dataclass(frozen=True)
class Timings:
    """A row for each alternative."""

    counts: Floats  # With a column for each term.
    ns: Floats
    call: NDArray[np.int64]

    def where(self, rows: Flags) -> "Timings":
        calls = np.unique(self.call[rows], return_inverse=True)[1]
        return Timings(self.counts[rows], self.ns[rows], calls)

    def least_of_call(self, values: Floats) -> Floats:
        least = np.full(self.call.max() + 1, np.inf)
        np.minimum.at(least, self.call, values)
        return least[self.call]

    def mean_of_call(self, values: Floats, weights: Floats) -> Floats:
        starts = np.flatnonzero(np.diff(self.call, prepend=-1))
        sums = np.add.reduceat((values.T * weights).T, starts)
        return np.asarray((sums.T / np.add.reduceat(weights, starts)).T[self.call])

    @property
    def weights(self) -> Floats:
        """Each call counts alike, and most for the alternatives that are near its fastest."""
        near = self.least_of_call(self.ns) / self.ns
        return (
            near / self.mean_of_call(near, np.ones_like(near)) / np.bincount(self.call)[self.call]
        )

    def errors(self, predicted: Floats) -> Floats:
        logarithms = np.log((predicted + CALL_NS) / self.ns)
        shared = self.mean_of_call(logarithms, self.weights)
        return np.asarray(np.hypot(logarithms - shared, SHARED_ERROR_WEIGHT * shared))

    def losses(self, predicted: Floats) -> Floats:
        """For each call, the time of the cheapest alternative over that of the fastest."""
        cheapest = np.flatnonzero(predicted == self.least_of_call(predicted))
        first = cheapest[np.unique(self.call[cheapest], return_index=True)[1]]
        return (self.ns / self.least_of_call(self.ns))[first]


def fit(timings: Timings, prices: Floats, free: Flags) -> Floats:
    """Changes the `free` prices, in rounds that each make the logarithm of the error linear."""
    prices = prices.copy()
    importance = timings.weights
    predicted = timings.ns - CALL_NS
    for _ in range(6):
        scale = np.maximum(predicted, 0) + CALL_NS
        weights = importance / np.maximum(timings.errors(scale - CALL_NS) / OUTLIER, 1)
        wanted = scale * (1 + np.log(timings.ns / scale)) - CALL_NS
        wanted -= timings.counts[:, ~free] @ prices[~free]
        system = np.column_stack([timings.counts[:, free], wanted]) / scale[:, None]
        system -= (1 - SHARED_ERROR_WEIGHT) * timings.mean_of_call(system, weights)
        triangle = np.asarray(np.linalg.qr(system * np.sqrt(weights)[:, None], mode="r"))
        norms = np.linalg.norm(triangle[:, :-1], axis=0) + 1e-12
        prices[free] = nnls(triangle[:, :-1] / norms, triangle[:, -1])[0] / norms
        predicted = np.sqrt(scale * (timings.counts @ prices + CALL_NS)) - CALL_NS
    return prices


def held_out_predictions(timings: Timings, prices: Floats, free: Flags) -> Floats:
    """Prices each call by a fit to the other folds."""
    predicted = np.empty_like(timings.ns)
    for fold in range(FOLDS):
        held = timings.call % FOLDS == fold
        predicted[held] = timings.counts[held] @ fit(timings.where(~held), prices, free)
    return predicted


def help_of_term(timings: Timings, prices: Floats, free: Flags, term: int, errors: Floats) -> float:
    """By what share the held-out errors of the calls that have the term grow without it."""
    others = np.arange(len(prices)) != term
    without = timings.errors(held_out_predictions(timings, prices * others, free & others))
    weights = timings.weights * np.isin(timings.call, timings.call[timings.counts[:, term] > 0])
    return float(weights @ without / (weights @ errors) - 1)


def measure(calls: list[Call], budget_seconds: float) -> dict[str, list[Alternative]]:
    platform, memory = tilefold.Platform(cores=1), ReusedValues()
    with limited_threads(1, with_torch=False):
        return {
            str(call): time_alternatives(call, platform, memory, budget_seconds)
            for call in tqdm(calls, unit="call", leave=False, disable=None)
        }


def tabulate(measured: dict[str, list[Alternative]], terms: list[str]) -> Timings:
    rows = [(index, each) for index, call in enumerate(measured.values()) for each in call]
    return Timings(
        np.array([[each.counts.get(term, 0.0) for term in terms] for _, each in rows]),
        np.array([each.ns for _, each in rows]),
        np.array([index for index, _ in rows]),
    )


def read_prices(target: str) -> dict[str, float]:
    column = COLUMNS.index(target)
    return {row[2]: float(row[3].split(",")[column]) for row in ROW.finditer(TABLE.read_text())}


def write_prices(prices: dict[str, float], target: str) -> None:
    def rewrite(row: re.Match[str]) -> str:
        cells = row[3].split(", ")
        cells[COLUMNS.index(target)] = f"{float(f'{prices[row[2]]:.3g}'):g}"
        return row[1] + ", ".join(cells)

    write_files({TABLE: ROW.sub(rewrite, TABLE.read_text()).encode()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--budget", type=float, default=0.005, help="seconds for each call")
    parser.add_argument("--timings", type=Path, help="keep the times here; read them if it exists")
    parser.add_argument("--judge", action="store_true", help="say how much each term helps")
    options = parser.parse_args()

    if options.timings and options.timings.exists():
        stored = json.loads(options.timings.read_text())
        target = stored["target"]
        measured = {
            call: [Alternative(**each) for each in timed] for call, timed in stored["calls"].items()
        }
    else:
        target = tilefold.Platform().figures["target"]
        if target not in COLUMNS:
            parser.error(f"only {', '.join(COLUMNS)} have prices, and the target is {target}")
        measured = measure(draw_calls(options.calls, options.seed), options.budget)
        if options.timings:
            text = json.dumps({"target": target, "calls": measured}, default=asdict)
            write_files({options.timings: text.encode()})

    before = read_prices(target)
    terms, old = list(before), np.array(list(before.values()))
    timings = tabulate(measured, terms)
    calls = np.array([len(set(timings.call[column > 0])) for column in timings.counts.T])
    free = (calls >= FEWEST_CALLS) & ~np.isin(terms, NOT_TIMED)
    prices = fit(timings, old, free)
    predicted = held_out_predictions(timings, old, free)
    errors = timings.errors(predicted)
    rows = [
        {"term": term, "calls": str(calls[index])}
        | {"was": f"{old[index]:.3g}", "ns": f"{prices[index]:.3g}"}
        for index, term in enumerate(terms)
    ]
    for index in np.flatnonzero(free & options.judge):
        helps = help_of_term(timings, old, free, int(index), errors) if prices[index] else 0
        rows[index]["held-out error without it"] = f"{helps:+.1%}"
    print(format_table(rows), end="\n\n")
    for name, each in (("old prices", timings.counts @ old), ("new, held out", predicted)):
        losses = timings.losses(each)
        print(
            f"{name}: the cheapest takes {np.exp(np.log(losses).mean()):.3f}x the fastest's time, "
            f"and {losses.max():.2f}x at worst"
        )
    write_prices(dict(zip(terms, prices, strict=True)), target)


if __name__ == "__main__":
    main()
