"""Pods of simulated chips."""
