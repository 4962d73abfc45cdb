"""What a policy knows about each example, the network that it is, and the file that holds it."""
