"""The user's tree: its operators and its metadata."""
