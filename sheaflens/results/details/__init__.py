"""The typed records behind each report's plots and tables, one topic a file."""
