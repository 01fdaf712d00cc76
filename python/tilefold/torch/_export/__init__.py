"""Exported calls in standard operators, so that a saved program runs without tilefold."""
