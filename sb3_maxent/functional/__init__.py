"""Pure tensor mathematics. Shapes: B states, N samples per state, A action axes, E critics."""
