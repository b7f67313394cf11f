"""Integer ops in which each output depends only on the items at its own place."""
