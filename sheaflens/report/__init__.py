"""A Result as a terminal summary and as one offline page."""
