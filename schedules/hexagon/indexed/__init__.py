"""Gathers and scatters of single values and short rows, at places that arrive at run time.

HVX's own ``vgather`` and ``vscatter`` reach only VTCM, which a run may not get and a table may not
fit. These kernels use ordinary vector loads and masked stores, so they serve any table.
"""
