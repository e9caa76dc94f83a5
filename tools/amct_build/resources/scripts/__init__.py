"""Hold the programs that run outside the tool: in the target interpreter, or in a build."""
