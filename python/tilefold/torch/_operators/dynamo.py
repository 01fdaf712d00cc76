"""Makes a call one node of Dynamo's graph, which the next stage traces as ordinary Python.

This is a module of its own because importing Dynamo takes seconds.
"""

import torch

from tilefold.torch._operators import calls, warps
from tilefold.torch._operators import cross_entropy as loss

run = torch.compiler.allow_in_graph(calls.run)  # type: ignore[no-untyped-call]
cross_entropy = torch.compiler.allow_in_graph(loss.run)  # type: ignore[no-untyped-call]
warp = torch.compiler.allow_in_graph(warps.run)  # type: ignore[no-untyped-call]
