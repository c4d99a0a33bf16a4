"""The engines under comparison, a module each.

Importing one limits its library to one thread. Each has a ``TITLE``, the ``VERSIONS`` of its
libraries, and ``ways(case)``, which yields every `Way` it has to compute the case: its native ops,
or the textbook formula. It yields none for an op or a type that it lacks. ``pow`` is always the
engine's own: ``exp(p * log(x))`` can be quicker, but is no power function where x is negative.
"""
