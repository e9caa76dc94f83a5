"""Build one operator with its own commands, CMake and Make. `build.py` has the steps."""
