"""Run actions, and keep their results for as long as their inputs stay the same."""
