"""Hold the files that the tool copies or runs. They import nothing of it."""
