"""Ops that put values in order. They compare integers, which is exact and which every HVX does."""
