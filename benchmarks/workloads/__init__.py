"""What is timed, on the CPU and on a GPU alike."""
