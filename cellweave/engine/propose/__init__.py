"""Where to look: each proposer gives a graph of candidate links, with what it measured of them."""
