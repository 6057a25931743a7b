"""The defences on a user's own model and images, with no sweep around them."""
