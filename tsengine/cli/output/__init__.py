"""What commands write: terminal text, tables and plots."""
