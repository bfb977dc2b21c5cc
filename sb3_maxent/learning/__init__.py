"""
The update: tensors in, tensors out. Nothing here knows an env, a buffer, a logger or a file. See docs/architecture.md.

Shapes: B states, N actions per state, A action axes, F features, E critics.
"""
