"""The one form in which states, runs and metrics are stored, and the reader of earlier ones."""
