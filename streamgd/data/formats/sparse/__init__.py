"""libsvm and Vowpal Wabbit text, whose rows list their entries as name:value.

Start at `libsvm.py` or `vowpal.py`. A kernel in `scanning.py` goes through a chunk once, and `lines.py` makes columns
of what it finds. A *group* is the entries that one row has in one namespace. In libsvm, each row has one group.
"""
