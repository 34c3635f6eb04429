"""Op definitions by family: signature, shape rule and NumPy kernel."""
