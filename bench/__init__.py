"""Benchmarks against peers: `python -m bench.NAME`. Peers and plain baselines live only here."""
