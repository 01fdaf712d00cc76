"""tilefold in someone else's process: forks, exit, Ctrl-C, cores and memory."""

import pytest

import tilefold
from programs import run_python

needs_two_cores = pytest.mark.skipif(tilefold.Platform().figures["cores"] < 2, reason="one core")


@pytest.fixture(autouse=True)
def without_mkls_limit(monkeypatch):
    """A Dask cluster leaves this set to 1, and PyTorch then limits OpenMP to it."""
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)


PRELUDE = """
import os, signal, sys, threading, time
import numpy as np

def threads():
    return len(os.listdir("/proc/self/task"))

def pool():
    import tilefold
    assert (tilefold.avg_pool(np.ones((8, 16, 200, 200), np.float32), 2) == 1).all()

def threaded():
    "On a busy machine, some calls stay on one thread."
    pool()
    while threads() < 2:
        pool()

def sine():
    import torch
    torch.ones(1 << 22).sin()

def in_child(*steps):
    "Prints the child's number of threads after the steps, or how it died."
    if os.fork() == 0:
        signal.alarm(120)
        for step in steps:
            step()
        os._exit(threads())
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@needs_two_cores
def test_a_forked_child_has_its_threads_whatever_its_parent_ran():
    program = """
    in_child(threaded)
    import tilefold
    in_child(threaded)
    threaded()
    in_child(threaded)
    import torch
    threaded()
    in_child(sine, threaded)
    sine()
    in_child(threaded, sine, lambda: in_child(sine, threaded), sine)
    thread = threading.Thread(target=lambda: (threaded(), in_child(sine, threaded)))
    thread.start()
    thread.join()
    """
    assert run_python(PRELUDE, program).split() == ["2"] * 7


@needs_two_cores
def test_a_child_may_be_the_first_to_import_tilefold():
    program = """
    import torch
    in_child(threaded)
    sine()
    in_child(threaded, threaded, lambda: in_child(threaded), threaded)
    """
    assert run_python(PRELUDE, program).split() == ["2"] * 3


@pytest.mark.parametrize(
    "call",
    [
        "x = np.ones((1, 1, 4, 4)); call = lambda: tilefold.avg_pool(x, 2)",
        "x = np.ones((1, 1, 900, 900)); call = lambda: tilefold.avg_pool(x, 2)",
        "x = np.ones((1, 1, 900, 900), '>f4'); call = lambda: tilefold.avg_pool(x, 2)",
        "x = np.broadcast_to(1.0, (64, 1 << 34)); call = lambda: tilefold.avg_pool(x, (1 << 20,))",
        "w = np.ones((64, 64, 9)); plan = tilefold.plan('conv_transpose', (64, 9), w.dtype, "
        "weight_shape=w.shape); call = lambda: plan.pack_weight(w)",
        "import torch; x = torch.ones(1, 1, 4, 4); call = lambda: tilefold.avg_pool(x, 2)",
    ],
    ids=["small", "large", "copied", "endless", "packing", "tensor"],
)
def test_python_exits_while_daemon_threads_are_in_calls(call):
    program = """
    class Lingers:
        "Gives the daemons time to wake up in an interpreter that is shutting down."
        def __del__(self, sleep=time.sleep):
            sleep(0.4)

    def work():
        while True:
            call()

    sys.lingers = Lingers()
    for _ in range(4):
        threading.Thread(target=work, daemon=True).start()
    time.sleep(0.1)
    print("done")
    """
    assert run_python(PRELUDE, "import tilefold", call, program) == "done\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_calls_that_would_take_hours(threads):
    program = """
    import tilefold
    ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
    x = ones(1 << 16, 1 << 30)
    calls = [
        lambda: tilefold.avg_pool(x, (1 << 20,)),
        lambda: tilefold.max_pool(ones(1 << 22, 1 << 12, 1 << 12), (1 << 12, 1 << 12)),
        lambda: tilefold.plan("avg_pool", x.shape, kernel_size=(1 << 20,), template="simt")(x),
        lambda: tilefold.conv_transpose(ones(1 << 12, 1 << 12, 1 << 12), ones(1 << 12, 4, 1 << 8)),
    ]
    for call in calls:
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            call()
        except KeyboardInterrupt:
            print("stopped")
    pool()
    """
    handler = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    assert run_python(PRELUDE, handler, program, threads=threads) == "stopped\n" * 4


def test_a_signal_handler_may_use_tilefold_and_let_the_call_go_on():
    program = """
    import tilefold
    rows = np.arange(1 << 12, dtype=np.float32)[:, None]
    out = np.zeros((1 << 12, 1 << 8), np.float32)
    window, seen = 1 << 10, []

    def handler(*_):
        pool()
        seen.append(np.isnan(out).mean())
        signal.setitimer(signal.ITIMER_REAL, 0.05)

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    while not any(0 < unwritten < 1 for unwritten in seen):
        window *= 2
        out[:] = np.nan
        x = np.broadcast_to(rows, (1 << 12, window + 255))
        tilefold.max_pool(x, (window,), 1, out=out)
        assert (out == rows).all()
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    print("handled within a call")
    """
    assert run_python(PRELUDE, program) == "handled within a call\n"


@needs_two_cores
@pytest.mark.parametrize("imported", ["", "import tilefold"], ids=["import", "call"])
def test_threads_come_back_after_a_pinned(imported):
    program = """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    time.sleep(0.05)
    pool()
    import tilefold
    cores = lambda: tilefold.plan("avg_pool", (4,), kernel_size=(2,)).platform.figures["cores"]
    print(threads(), cores())
    os.sched_setaffinity(0, sorted(allowed)[:2])
    time.sleep(0.05)
    pool()
    print(threads(), cores())
    """
    assert run_python(PRELUDE, imported, program, threads=None) == "1 1\n2 2\n"


def test_a_call_starts_only_the_threads_that_it_needs():
    program = """
    import tilefold
    x = np.ones((8, 16, 200, 200), np.float32)
    for cores in (3, 12, 3):
        platform = tilefold.Platform(cores=cores)
        plan = tilefold.plan("avg_pool", x.shape, kernel_size=2, platform=platform)
        plan(x)
        while threads() < cores:  # On a busy machine, some calls stay on one thread.
            plan(x)
        print(threads())
    """
    assert run_python(PRELUDE, program, threads=32).split() == ["3", "12", "12"]


def test_all_cached_plans_together_keep_to_the_limit():
    program = """
    import ctypes, torch, tilefold, tilefold.torch

    class Heap(ctypes.Structure):
        _fields_ = [("figures", ctypes.c_size_t * 10)]

    def megabytes():
        "What malloc has handed out, in mappings of its own and from its arenas."
        read = ctypes.CDLL(None).mallinfo2
        read.restype = Heap
        figures = read().figures
        return figures[4] + figures[7] >> 20

    def resample(lengths):
        for length in lengths:
            x = torch.ones(1, 1, 44100 + length)
            torch.nn.functional.interpolate(x, size=48000, mode="linear")
            tilefold.interpolate(x, (16000,), mode="linear")
        return megabytes() - start

    tilefold.torch.enable()
    start = 0
    start = resample([0])
    print(resample(range(80)))
    tilefold.clear_cache()
    print(megabytes() - start)
    print(tilefold.set_cache_limit(8 << 20) >> 20)
    print(resample(range(80)))
    """
    full, cleared, default, limited = map(int, run_python(PRELUDE, program).split())
    scratch = 2
    assert default == 64
    assert default // 2 < full <= default + scratch
    assert cleared <= scratch
    assert limited <= 8 + scratch


def test_a_bad_cache_limit_is_refused():
    with pytest.raises(ValueError, match="negative"):
        tilefold.set_cache_limit(-1)
    with pytest.raises(TypeError, match="integer"):
        tilefold.set_cache_limit("64 MiB")
