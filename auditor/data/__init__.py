"""Sample sets, their labels, and the preprocessing that fits them."""
