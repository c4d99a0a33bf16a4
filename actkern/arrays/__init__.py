"""What kind of array this is, where it lives, and whether it overlaps another."""
