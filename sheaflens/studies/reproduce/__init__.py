"""Every table and figure of the paper, under both protocols, in one run that resumes."""
