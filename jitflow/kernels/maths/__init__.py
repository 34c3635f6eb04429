"""Native kernels of elementwise ops and reductions. Routines here handle shapes and threads; emitted loops do maths."""
