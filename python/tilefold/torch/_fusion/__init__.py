"""Rewrites of the graphs that Dynamo captures, for `fuse` and for the backend "tilefold".

Getting a graph:
    capture.py      `fuse`, and the fused modules and functions that it returns
    frames.py       has Dynamo capture the frames of a fused call
    habits.py       keeps Dynamo's habits from showing meanwhile
    shapes.py       keeps it from tying a graph to sizes
    errors.py       has an error inside a graph act as it would in the model
    reach.py        whether a frame can reach a resize at all
    uncaptured.py   tells the report where a resize ran outside a graph, and why
    backend.py      the backend, which also keeps Inductor from pooling and resizing by itself

Changing it:
    rewrites.py     the pass, and its patterns: one for each kind of reader of a resized tensor
    search.py       finds the resizes behind a reader, and defers them
    writes.py       whether a deferred resize's input is safe from writes without a copy
    nodes.py        what a single node does

What the changed graph calls, with real tensors under `fuse` and with fake ones under the backend:
    pending.py      a resized tensor that has not been computed
    resizes.py      that resize in tilefold's words, and on its kernels for a GPU
    convolution.py  its convolution
    prices.py       which parts of a convolution to fold on a GPU
    decisions.py    its argmax, comparison or loss
"""
