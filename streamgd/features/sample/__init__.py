"""What a sample of the data decides before training: useless columns, letter case, ids, and the order of rows."""
