"""The code behind `ops_build`. Everything but the hooks in `amct_build.backend` is internal."""

__version__ = "1.0.0"
