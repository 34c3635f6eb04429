"""Ops on images and on boxes within them."""
