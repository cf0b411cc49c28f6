"""The kernels: loops around any chain. Each file plans its kernel, defines it and launches it."""
