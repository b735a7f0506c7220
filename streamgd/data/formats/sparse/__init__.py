"""libsvm and Vowpal Wabbit text: bytes to spans to sparse columns."""
