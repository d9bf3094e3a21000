"""Benchmarks that measure the product through its commands, routes and pages."""
