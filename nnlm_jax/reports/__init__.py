"""Runs' histories, their figures, and the page that holds them."""
