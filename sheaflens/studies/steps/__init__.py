"""Measurements that studies are made of. Each adds its figures to a `Findings`."""
