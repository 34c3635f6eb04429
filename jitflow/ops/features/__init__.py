"""Input features: parsing Examples, look-up tables, and the files that fill them."""
