"""The options of the command, of `train`, of `Model` and of the estimators, each defined once."""
