"""Remove the experts that matter least on a text.

Each layer keeps its best by score, and the same number from each group, since llama.cpp has one
count for all layers. The MTP layer is run as when it drafts, and gets scores of its own. The
routers' rows and biases are sliced with the experts, so the model computes what the whole one would
if its routers could not choose the others.
"""
