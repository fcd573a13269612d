"""Approximate inference: samplers that state their error, and loopy propagation."""
