"""A network, a detector and a threshold as one module, and the files that it is shipped in."""
