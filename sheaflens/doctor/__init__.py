"""What is wrong with this installation, or with a model. Importing it loads neither framework."""
