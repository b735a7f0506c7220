"""What one solver hands to the next: a summary of the rows that will not be read again."""
