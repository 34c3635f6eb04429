"""Gradient rules, in modules that mirror the families of ops. They load only when something is differentiated."""
