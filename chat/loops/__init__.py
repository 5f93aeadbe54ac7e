"""Notice a reply that repeats itself, and get it out of the loop."""
