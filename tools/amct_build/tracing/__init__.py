"""Trace commands, and work out what they depend on."""
