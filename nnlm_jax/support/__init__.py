"""Errors, the console, files and charts: nothing here knows of words or models."""
