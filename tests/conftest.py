from hypothesis import HealthCheck, settings

# The same examples on every run. No deadline, because the first example compiles.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
