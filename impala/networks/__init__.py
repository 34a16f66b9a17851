"""Sonnet torsos, cores, heads and action distributions, built from spaces."""
