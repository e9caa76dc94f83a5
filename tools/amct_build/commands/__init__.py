"""What the commands other than `build` do, apart from parsing and drawing."""
