"""From class labels alone: where the object is, which environments there are, and images without the object."""
