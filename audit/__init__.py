"""Is this file right? The verbs inspect, check, repair, edit, diff and verify."""
