"""The geometry lens on plain arrays, one criterion a module.

Wherever something is fitted, the first half of the rows fits it and the rest score it.
"""
