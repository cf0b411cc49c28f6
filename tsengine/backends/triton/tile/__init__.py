"""A program's working memory, and the one matrix product."""
