"""A feature index for each level and each name of an entry. Start at `vocabulary.py`; the others are its kernels."""
