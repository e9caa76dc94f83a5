"""From built files to a wheel that is checked, described and written."""
