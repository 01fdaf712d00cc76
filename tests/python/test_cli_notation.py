"""The call notation and case files."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from command_line import MODEL_CASES
from tilefold._cases import read_cases
from tilefold._notation import OPERATORS, Call


@pytest.mark.parametrize(
    ("line", "output_shape"),
    [
        ("avg_pool 8x64x56x56 kernel_size=3x3 stride=2x2", (8, 64, 27, 27)),
        ("avg_pool 8x64x56x56 kernel_size=2", (8, 64, 28, 28)),
        ("avg_pool 16x8x100 kernel_size=4", (16, 8, 25)),
        ("avg_pool 16x8x100 kernel_size=4x4", (16, 2, 25)),
        ("avg_pool 8x100 kernel_size=4x", (8, 25)),
        ("avg_pool 1x1x8x8 kernel_size=3 stride=1 padding=1:2x0", (1, 1, 9, 6)),
        ("avg_pool 1x1x8 kernel_size=3 stride=1 padding=1:2", (1, 1, 9)),
        ("max_pool 1x1x9x9 kernel_size=3 stride=2 padding=same", (1, 1, 5, 5)),
        ("MAX_POOL 1X1X9X9 Kernel_Size = 2\N{MULTIPLICATION SIGN}2; ceil_mode=TRUE", (1, 1, 5, 5)),
        ("adaptive_avg_pool 2x3x10x10 output_size=Nonex4", (2, 3, 10, 4)),
        ("interpolate 3x10x10 scale_factor=1.5 mode=bilinear", (3, 15, 15)),
        ("interpolate 3x10x10 scale_factor=1.5 mode=nearest-exact", (3, 10, 15)),
        ("conv_transpose 1x4x5x5 out_channels=6 kernel_size=2 stride=2 groups=2", (1, 6, 10, 10)),
        ("conv_transpose 4x5x5 weight_shape=4x3x2x2 stride=2", (3, 10, 10)),
    ],
)
def test_words_mean_the_call(line, output_shape):
    call = Call.parse(line)
    assert call.plan().output_shape == output_shape
    assert Call.parse(str(call)) == call


def test_options_are_printed_unless_they_are_the_default():
    call = Call.parse("interpolate 1x1x4x4 scale_factor=2.0x0.5 antialias=false")
    assert str(call) == "interpolate 1x1x4x4 scale_factor=2x0.5 antialias=0"
    other = replace(call, dtype="float16", layout="channels_last", direction="backward")
    assert str(other) == f"{call} --dtype float16 --layout channels_last --backward"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("avg_pool", "not a call"),
        ("avgpool 1x1x4x4", "'avgpool' is not an operator; they are avg_pool"),
        ("avg_pool 1,1,4,4", "'1,1,4,4' is not a shape"),
        ("avg_pool 1x1x4x4 3x3", "'3x3' is not of the form name=value"),
        ("avg_pool 1x1x4x4 kernel=3", "no argument 'kernel'; they are kernel_size"),
        ("avg_pool 1x1x4x4 kernel_size=3 kernel_size=2", "kernel_size is given twice"),
        ("avg_pool 1x1x4x4 kernel_size=2.5", "kernel_size is '2.5', but must be a whole number"),
        ("avg_pool 1x1x4x4 kernel_size=2 ceil_mode=2", "must be 0, 1, false or true"),
        ("interpolate 1x1x4x4 scale_factor=1,5", "decimal point, not a comma"),
        ("interpolate 1x1x4x4 scale_factor=0.5,0.4", "x parts several, as in 0.5x0.4"),
        ("interpolate 1x1x4x4 scale_factor=50%", "must be a number, such as 0.5"),
        ("conv_transpose 1x4x5x5 kernel_size=2", "give out_channels and kernel_size"),
        ("conv_transpose 1x4x5x5 out_channels=3 kernel_size=2 groups=2", "divide out_channels, 3"),
        ("conv_transpose 5x5 out_channels=3 kernel_size=2x2", "must have a channel axis"),
    ],
)
def test_bad_words_are_named(line, message):
    with pytest.raises(ValueError, match=message):
        Call.parse(line).plan()


@st.composite
def lines(draw):
    numbers = st.integers(-1, 9).map(str) | st.sampled_from(["1099511627776", "9" * 18])
    words = numbers | st.sampled_from(["none", "same", "1:2", "0.5", "1e-7", "bicubic", ""])
    operator = draw(st.sampled_from(list(OPERATORS)))
    values = st.lists(words, min_size=1, max_size=3).map("x".join) | st.text(max_size=4)
    arguments = draw(st.dictionaries(st.sampled_from(OPERATORS[operator]), values, max_size=3))
    shape = "x".join(draw(st.lists(numbers, min_size=1, max_size=6)))
    return " ".join([operator, shape, *map("=".join, arguments.items())])


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(lines())
def test_any_line_is_refused_or_prints_as_itself(line):
    try:
        call = Call.parse(line)
    except ValueError:
        return
    assert Call.parse(str(call)) == call
    with suppress(ValueError, TypeError):
        assert call.plan().template


CLEAN = "op,model,input,args\navg_pool,A net,1x2x8x8,kernel_size=2x2;stride=1x1\n"


def cases_in(tmp_path, text):
    path = tmp_path / "cases.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cases(path)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n") + ",,,,,\n\n# a remark\n",
        "Shapes to tune,,,\n\n" + CLEAN,
        'sep=;\nOp;Model;Input;Args\navg_pool;A net;1x2x8x8;"kernel_size=2x2;stride=1x1"\n',
        'args,owner,input,op,model\n"kernel_size=2x2\nstride=1x1",me,1 x 2 x 8 x 8,avg_pool,A net',
    ],
)
def test_case_files_as_spreadsheets_save_them(tmp_path, text):
    [case] = cases_in(tmp_path, text)
    assert case.call == Call("avg_pool", (1, 2, 8, 8), {"kernel_size": (2, 2), "stride": (1, 1)})
    assert case.call.model == "A net"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line is a header"),
        ("op,input,args\n", "no calls"),
        (CLEAN.replace(",", ";"), "line 2: there are 5 cells for 4 columns"),
        (CLEAN.replace("model", "input"), "line 1: the column input appears twice"),
        ("Title\n" + CLEAN + "avg_pool,B,1x2x8x8\n", "line 4: the row ends before its args"),
        (CLEAN + "\navg_pool,B,1x2x8x8,kernel_size=0x0\n", "line 4: avg_pool: .*kernel_size"),
        (CLEAN.replace("A net", "R\xe9seau").encode("cp1252"), "line 2: not UTF-8"),
        ("op,input,args,layout\navg_pool,1x1x4,kernel_size=2,nhwc", "line 2: layout is 'nhwc'"),
    ],
)
def test_a_bad_case_file_names_the_line_and_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        cases_in(tmp_path, text)


def test_a_rows_call_has_the_type_layout_and_direction_that_it_fixes(tmp_path):
    header = "op,input,args,dtype,layout,direction\n"
    row = "avg_pool,1x2x8x8,kernel_size=2x2"
    fixed, free = cases_in(tmp_path, f"{header}{row},float16,channels-last,backward\n{row},,,\n")
    assert str(fixed.call) == f"{free.call} --dtype float16 --layout channels_last --backward"


def test_the_model_cases_all_load():
    assert len(read_cases(MODEL_CASES)) == len(MODEL_CASES.read_text().splitlines()) - 1
