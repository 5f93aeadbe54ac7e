"""Compute an importance matrix: how strongly each column of each weight matrix is driven."""
