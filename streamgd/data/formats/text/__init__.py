"""What the text formats share: unpacking a file, cutting it between records, and numbering its lines.

Start at `reader.py`, whose `LineReader` each text format extends with a parser for one chunk.
"""
