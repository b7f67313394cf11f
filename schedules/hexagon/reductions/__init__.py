"""8-bit ops that combine many items: pools, reductions and softmax."""
