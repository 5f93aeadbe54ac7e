"""Write files safely: whole or not at all, under a lock, and resumably."""
