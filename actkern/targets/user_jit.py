def make_jittable(op, definition): pass
