"""`grad`, `value_and_grad` and `vmap`."""
