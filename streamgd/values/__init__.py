"""What a value means, wherever it comes from: a file, a table or an event. `parser.py` is the place to start."""
