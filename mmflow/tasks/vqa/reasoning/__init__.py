"""Models that turn a question into a program, and run it."""
