"""Work with files, processes, locks and signals. Nothing here knows of operators."""
