"""What a result depends on, and whether a kept result can be used again."""
