"""Parsers from columns to ids, times and numbers. Each returns its values with their faults."""
