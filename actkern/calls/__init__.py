"""From a call on plain arrays to the plan that runs it: checks, types, jobs and one cache."""
