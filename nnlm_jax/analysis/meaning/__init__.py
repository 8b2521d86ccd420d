"""Studies of meaning: word vectors for each period of a text, and what chance does to them."""
