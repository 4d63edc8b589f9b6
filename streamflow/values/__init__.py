"""The values that built-in stages exchange."""
