"""Do the work of each command, apart from parsing and drawing."""
