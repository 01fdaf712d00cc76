"""Times calls against other libraries and the floor: what `tilefold bench` runs, for scripts."""

from tilefold._cases import read_cases
from tilefold._notation import Call
from tilefold.bench._measure import Bench, Row, limited_threads, time_templates
from tilefold.bench._timing import Side, time_sides

__all__ = [
    "Bench",
    "Call",
    "Row",
    "Side",
    "limited_threads",
    "read_cases",
    "time_sides",
    "time_templates",
]
