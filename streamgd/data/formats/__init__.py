"""A `Reader` for each file format. Start at `detect.py`, which tells the formats apart.

`parquet.py` and `ipc.py` read the typed formats. `csv/`, `jsonl/` and `sparse/` read text, on top of `text/`.
"""
