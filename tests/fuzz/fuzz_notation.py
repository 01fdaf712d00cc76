"""Any line is either refused with a ValueError or TypeError, or names a call that prints as itself
and can be planned on each platform or refused in the same way."""

import sys
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["tilefold._notation"]):
    from tilefold._notation import OPERATORS, Call

PLATFORMS = ("cpu", "cuda", "ascend950")
VALUES = ("0", "1", "2", "3", "-1", "7", "64", "1000003", "1099511627776", "999999999999999999")
WORDS = (*VALUES, "none", "same", "1:2", "0.5", "1e300", "true", "cubic", "bilinear", "area", "")


def draw_line(data):
    """Mostly in the right form, or the fuzzer would seldom get past the operator's name."""
    fuzz = atheris.FuzzedDataProvider(data)

    def joined(words, most):
        count = fuzz.ConsumeIntInRange(1, most)
        return "x".join(fuzz.PickValueInList(list(words)) for _ in range(count))

    operator = fuzz.PickValueInList(list(OPERATORS))
    words = [operator, joined(VALUES, 6)]
    for _ in range(fuzz.ConsumeIntInRange(0, 5)):
        words.append(f"{fuzz.PickValueInList(list(OPERATORS[operator]))}={joined(WORDS, 4)}")
    line = " ".join(words)
    place = fuzz.ConsumeIntInRange(0, len(line))
    return line[:place] + fuzz.ConsumeUnicode(20) + line[place:]


def check(data):
    try:
        call = Call.parse(draw_line(data))
    except ValueError:
        return
    assert Call.parse(str(call)) == call
    for platform in PLATFORMS:
        with suppress(ValueError, TypeError):
            call.plan(platform).explain()


if __name__ == "__main__":
    atheris.Setup(sys.argv, atheris.instrument_func(check))
    atheris.Fuzz()
