"""Bilinear resizing of 8-bit images. A resize that blends nothing is in ``movement``."""
