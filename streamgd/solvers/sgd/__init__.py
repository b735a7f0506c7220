"""Stochastic gradient descent: rules, schedules and scaling."""
