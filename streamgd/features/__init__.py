"""Arrow tables and dicts to numeric batches. Knows no files."""
