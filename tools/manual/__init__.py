"""The manual's tables and pictures, made from the registry and from the stored results."""
