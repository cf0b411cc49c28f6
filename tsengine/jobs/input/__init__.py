"""Finding a job's files, and making their rows readable by series."""
