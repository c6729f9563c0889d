"""A grid of cells that resumes, and spreads over devices and machines.

This package's `config`, `cells` and `store` load neither torch nor JAX.
"""
