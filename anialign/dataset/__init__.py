"""The user's tables: reading, checking and splitting them."""
