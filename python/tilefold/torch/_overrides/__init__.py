"""tilefold in the place of aten's kernels, for `enable()` and inside fused calls.

kernels.py  replaces the kernels, and says for which threads they act
routes.py   decides who runs a call, and runs it
aten.py     each aten operator's arguments in tilefold's words
short_signals.py  the calls that go straight back to PyTorch, before any route
grid_sample.py  both of those steps for `grid_sample`, whose grid is an operand
"""
