"""The job folder: its tables, its manifest, and publishing it."""
