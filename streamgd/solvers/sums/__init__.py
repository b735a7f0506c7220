"""The loss, its gradient and its curvature, summed over rows."""
