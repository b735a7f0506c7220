"""An encoder and a solver together: predictions, reports, online learning and the model file."""
