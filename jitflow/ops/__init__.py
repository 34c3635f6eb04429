"""Op definitions: signature, shape rule and NumPy kernel.

Each folder is a family of ops. The files beside them are what the families share: start with `definition.py`.
"""
