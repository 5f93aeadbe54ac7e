"""The pieces that families are built from, such as attention, experts and rope."""
