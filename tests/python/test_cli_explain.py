"""`tilefold explain`."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image

import tilefold
from command_line import MODEL_CASES, error_of, output_of

POOL = "avg_pool 8x64x56x56 kernel_size=3x3"


def test_one_call_prints_its_plan():
    plan = tilefold.plan(
        "avg_pool",
        (8, 64, 56, 56),
        "bfloat16",
        "channels_last",
        backward=True,
        platform=tilefold.Platform(cores=48),
        kernel_size=(3, 3),
        stride=(2, 2),
    )
    line = (
        f"explain {POOL} --dtype bfloat16 stride=2 --layout channels_last --backward --set cores=48"
    )
    assert output_of(line) == plan.explain() + "\n"
    assert json.loads(output_of(f"{line} --json")) == json.loads(json.dumps(plan.to_dict()))


def test_the_module_is_the_command():
    command = [sys.executable, "-m", "tilefold", "explain", POOL, "--template", "simt"]
    assert "template: simt (forced)" in subprocess.check_output(command, text=True)


def test_a_case_file_is_filtered():
    line = f"explain {MODEL_CASES} --json --operator avg_pool,conv_transpose"
    plans = json.loads(output_of(f"{line} --model poolformer,mimi --direction forward,backward"))
    assert [(plan["problem"]["input_shape"], plan["problem"]["backward"]) for plan in plans] == [
        ([8, 64, 56, 56], False),
        ([8, 64, 56, 56], True),
        ([8, 320, 14, 14], False),
        ([8, 320, 14, 14], True),
        ([1, 1024, 2], False),
        ([1, 1024, 2], True),
    ]


def test_a_case_file_shows_refusals_and_names_as_text(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(
        "op,model,input,args,dtype\n"
        "avg_pool,tiny\x1b[2J,1x1x2x2,kernel_size=2,\n"
        "avg_pool,whole,1x1x2x2,kernel_size=2,int64\n"
    )
    _, tiny, whole, _, total = output_of(f"explain {path}").splitlines()
    assert tiny.startswith(r"tiny\x1b[2J")
    assert "int64" in whole
    assert total.endswith("1 refused.")


def test_names_in_any_script_keep_the_table(tmp_path):
    path = tmp_path / "cases.csv"
    names = ["abcdef", "日本語", "cafe\u0301 2"]
    rows = "".join(f"avg_pool,{name},8x64x56x56,kernel_size=2\n" for name in names)
    path.write_text(f"op,model,input,args\n{rows}", encoding="utf-8")
    _, *lines, _, total = output_of(f"explain {path}").splitlines()
    assert len({line.removeprefix(name) for line, name in zip(lines, names, strict=True)}) == 1
    assert "poor scratch use" not in lines[0]
    command = [sys.executable, "-m", "tilefold", "explain", path]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\u65e5" in output
    assert total.encode() in output


def test_a_sweep_of_one_size_has_a_row_for_each_plan():
    rows = output_of(f"explain {POOL} --sweep width=1:64:x4").splitlines()[3:]
    assert rows[0].split()[:2] == ["1", "refused"]
    for row, width in zip(rows[1:], (4, 16, 64), strict=True):
        template = tilefold.plan("avg_pool", (8, 64, 56, width), kernel_size=3).template
        assert row.replace(":", " ").split()[:2] == [str(width), template]


def test_a_sweep_of_two_sizes_draws_a_map(tmp_path):
    chart = tmp_path / "map.png"
    sweeps = "--sweep kernel_size.width=55:58 --sweep cores=1:2"
    lines = output_of(f"explain {POOL} --template simt {sweeps} --chart {chart}").splitlines()
    assert [line.split() for line in lines[3:5]] == [["1", "AA.."], ["2", "AA.."]]
    assert Image.open(chart).format == "PNG"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.csv", "missing.csv: No such file"),
        (f"{MODEL_CASES} --model nonesuch", "no row passes the filters"),
        (f"{POOL} --platform tpu", "tpu"),
        (f"{POOL} --set cores", "write a figure and a value"),
        (f"{POOL} --set cores=many", "cores must be a whole number"),
        (f"{POOL} --template nonesuch", "no template 'nonesuch'"),
        (f"{POOL} --dtype half", "dtype is 'half'"),
        (f"{POOL} --sweep depth=1:4", "the sizes here are batch, channels, height, width"),
        (f"{POOL} --sweep width=9:4", "the step must lead"),
        (f"{POOL} --sweep width=1:100000000000:1", "the most is 256"),
        (f"{POOL} --sweep width=1:2", "avg_pool"),
        (f"{POOL} --chart map.png", "add --sweep"),
    ],
)
def test_bad_input_gets_a_message(line, message):
    assert message in error_of(f"explain {line}")
