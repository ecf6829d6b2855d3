"""Tables of cells, links and sections, as programs and people save them."""
