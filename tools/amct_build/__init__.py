"""Build operators into a wheel. All but the hooks in `amct_build.backend` is internal."""

__version__ = "1.0.0"
