"""`evaluate` and `compare`. A rule watches a record go by, and later judges what it noted."""
