"""Is my direction real? Find one or bring one, and test whether the model uses it for a task."""

from sheaflens.studies.audit.finding import find_direction
from sheaflens.studies.audit.study import audit

__all__ = ["audit", "find_direction"]
