"""Find what this machine builds with: the interpreter, the CANN toolkit and the programs."""
