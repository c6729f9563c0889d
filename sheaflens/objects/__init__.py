"""What users hold and pass between calls: subspaces, decompositions and vectors."""
