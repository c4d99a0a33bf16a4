"""The asv suite, and the command that compares the checkout with a git ref."""
