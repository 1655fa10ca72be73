"""API keys: where they are found, how they are stored, and logging in."""
