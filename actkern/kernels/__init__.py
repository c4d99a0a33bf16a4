"""What is computed: one file for each family of activations, over the primitives in `math`."""
