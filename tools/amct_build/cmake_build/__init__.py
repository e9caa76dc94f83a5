"""Running the operators' own CMake builds."""
