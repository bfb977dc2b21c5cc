"""The algorithms. Shapes: B states, N actions per state, A action axes, E critics."""
