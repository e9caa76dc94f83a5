"""Files that the tool copies or runs, and that import nothing of it."""
