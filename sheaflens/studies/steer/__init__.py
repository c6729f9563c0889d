"""The steering studies: a comparison of methods, and a search for a layer and a strength."""

from sheaflens.studies.steer.compare import quick_look, steering_study
from sheaflens.studies.steer.inputs import FEWEST_PROMPTS
from sheaflens.studies.steer.search import steering_search

__all__ = ["FEWEST_PROMPTS", "quick_look", "steering_search", "steering_study"]
