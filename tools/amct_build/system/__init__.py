"""The operating system: files, processes, locks and signals. Nothing here knows of operators."""
