"""The operators `torch.ops.tilefold.*`, through which PyTorch sees tilefold's own functions.

watched.py   takes a function's call, if its arrays are all dense tensors
calls.py     brings the call to its operator; dynamo.py shows that step to Dynamo
autograd.py  the kinds of operator, with their derivatives; schemas.py has their arguments
the others   one operator, or one family, that needs more than its kind gives
"""
