"""A grid of cells that resumes, spreads over devices and machines, and ends with comparisons.

`config` is what the user asks for, and `cells` spreads it into subjects and their cells. A `reader`
holds one model and turns a `plan`'s steps into `batches`, which run here or on `workers`. The
`ledger` records each cell. `answers`, `comparison` and `table` make the result.
"""
