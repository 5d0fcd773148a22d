"""Reading and checking a user's samples table."""
