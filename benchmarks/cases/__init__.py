"""Every row of the results, a module for each kind."""
