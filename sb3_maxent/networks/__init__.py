"""The networks that policies are made of. Shapes: B states, N actions per state, F features, A action axes, E critics."""
