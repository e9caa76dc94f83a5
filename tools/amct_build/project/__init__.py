"""Read the user's tree: its operators and its metadata."""
