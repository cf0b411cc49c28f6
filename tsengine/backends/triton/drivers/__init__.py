"""The kernels: loops around any graph. Each file plans its kernel, defines it and launches it."""
